//! Checks whether one set of RBAC rules covers another, with Kubernetes' meaning of wildcards.

use crate::kinds::Rule;

/// The most combinations of verb, group, resource and name that are checked. A rule expands to every combination of its
/// lists' entries, so without a bound one request could block the access-granter.
const MOST_COMBINATIONS: usize = 20_000;

/// Describes one thing that `asked` allows and `allowed` does not; `None` if there is no such thing.
pub fn uncovered<'a>(asked: impl IntoIterator<Item = &'a Rule>, allowed: &[&Rule]) -> Option<String> {
    let mut combinations = 0usize;
    asked.into_iter().find_map(|rule| {
        let objects = [rule.api_groups.len(), rule.resources.len(), rule.resource_names.len().max(1)]
            .into_iter()
            .fold(1, usize::saturating_mul);
        combinations = combinations
            .saturating_add(objects.saturating_add(rule.non_resource_urls.len()).saturating_mul(rule.verbs.len()));
        if combinations > MOST_COMBINATIONS {
            return Some(format!(
                "rules with more than {MOST_COMBINATIONS} combinations of verb, group, resource and name"
            ));
        }
        rule.verbs.iter().find_map(|verb| {
            let allowed: Vec<&Rule> =
                allowed.iter().copied().filter(|granted| list_matches(&granted.verbs, verb)).collect();
            uncovered_object(rule, &allowed)
                .or_else(|| uncovered_path(rule, &allowed))
                .map(|what| format!("the verb {verb} on {what}"))
        })
    })
}

fn list_matches(list: &[String], wanted: &str) -> bool {
    list.iter().any(|listed| listed == "*" || listed == wanted)
}

fn uncovered_object(rule: &Rule, allowed: &[&Rule]) -> Option<String> {
    let names: Vec<Option<&String>> =
        if rule.resource_names.is_empty() { vec![None] } else { rule.resource_names.iter().map(Some).collect() };
    let pairs = rule.api_groups.iter().flat_map(|group| rule.resources.iter().map(move |resource| (group, resource)));
    pairs.flat_map(|pair| names.iter().map(move |name| (pair, *name))).find_map(|((group, resource), name)| {
        // `*/scale` matches the subresource `scale` of every resource. RBAC has no other partial wildcard, and no
        // wildcard in `resourceNames`.
        let subresource_wildcard = resource.split_once('/').map(|(_, subresource)| format!("*/{subresource}"));
        let covers = |granted: &&Rule| {
            list_matches(&granted.api_groups, group)
                && (list_matches(&granted.resources, resource)
                    || subresource_wildcard.as_ref().is_some_and(|any| granted.resources.contains(any)))
                && (granted.resource_names.is_empty() || name.is_some_and(|name| granted.resource_names.contains(name)))
        };
        let named = || name.map(|name| format!(" named {name:?}")).unwrap_or_default();
        (!allowed.iter().any(covers)).then(|| format!("{resource}{} in the API group {group:?}", named()))
    })
}

fn uncovered_path(rule: &Rule, allowed: &[&Rule]) -> Option<String> {
    let covers = |granted: &String, path: &String| {
        granted == path || granted.ends_with('*') && path.starts_with(granted.trim_end_matches('*'))
    };
    rule.non_resource_urls
        .iter()
        .find(|path| {
            !allowed.iter().flat_map(|granted| &granted.non_resource_urls).any(|granted| covers(granted, path))
        })
        .cloned()
}
