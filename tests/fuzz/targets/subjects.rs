//! Fuzzes NATS subjects and the names in them. No name may produce another object's or user's subject, and each object
//! must have exactly one subject.

#![cfg_attr(fuzzing, no_main)]

use berth_bus::{Role, subjects};
use berth_model::{DnsLabel, Key, Kind, names};

#[cfg(fuzzing)]
libfuzzer_sys::fuzz_target!(|bytes: &[u8]| check(bytes));

/// Checks the whole input, and also the value of each `key: value` line, so that a manifest is a useful seed.
pub(crate) fn check(bytes: &[u8]) {
    let text = String::from_utf8_lossy(bytes);
    let values = text.lines().filter_map(|line| line.rsplit(": ").next());
    let texts: Vec<&str> = values.chain([&*text]).collect();
    for text in &texts {
        check_as_label(text);
        check_as_subject(text);
        check_as_subject(&format!("berth.state.{text}"));
        if let Some(role) = Role::parse(text) {
            assert_eq!(role.to_string(), *text);
            assert_eq!(tokens(&subjects::presence(&role)), ["berth", "presence", text]);
        }
    }
    for (kind, [plane, namespace, name]) in Kind::ALL.iter().cycle().zip(texts.array_windows()) {
        check_as_key(&plane.parse().unwrap_or_else(|_| DnsLabel::platform()), *kind, namespace, name);
    }
}

/// Splits a subject into its tokens, and asserts that it is safe to publish to: it has no wildcard, no empty token, and
/// no whitespace or control character that would end it in the NATS protocol.
fn tokens(subject: &str) -> Vec<&str> {
    assert!(subject.bytes().all(|byte| byte.is_ascii_graphic() && !b"*>".contains(&byte)), "{subject:?}");
    let tokens: Vec<&str> = subject.split('.').collect();
    assert!(!tokens.contains(&""), "{subject:?}");
    tokens
}

/// Kubernetes' `[a-z0-9]([-a-z0-9]*[a-z0-9])?`.
fn is_word(text: &str) -> bool {
    let is_edge = |c: char| matches!(c, 'a'..='z' | '0'..='9');
    text.starts_with(is_edge) && text.ends_with(is_edge) && text.chars().all(|c| is_edge(c) || c == '-')
}

fn is_label(text: &str) -> bool {
    text.len() <= 63 && is_word(text)
}

fn check_as_label(text: &str) {
    assert!(is_label(&names::slug(text, 63)), "{text:?}");
    assert_eq!(text.parse::<DnsLabel>().is_ok(), is_label(text), "{text:?}");
    let Ok(label) = text.parse::<DnsLabel>() else { return };
    for subject in [subjects::apply, subjects::result, subjects::fetch, subjects::call] {
        assert_eq!(tokens(&subject(&label, &label))[2..], [text, text]);
    }
    assert!(subjects::apply_stream(&label, &label).split('_').eq(["BERTH", "APPLY", text, text]));
    for role in [Role::Watcher(label.clone()), Role::Provider(label)] {
        assert_eq!(Role::parse(&role.to_string()), Some(role));
    }
}

fn check_as_subject(subject: &str) {
    if let Some(key) = subjects::parse_state(subject) {
        assert_eq!(subjects::state(&key), subject);
        check_as_key(key.plane(), key.kind(), key.namespace(), key.name());
    }
}

fn check_as_key(plane: &DnsLabel, kind: Kind, namespace: &str, name: &str) {
    let is_valid = name.len() <= 253 && name.split('.').all(is_word) && (!kind.is_namespaced() || is_label(namespace));
    let key = Key::new(plane, kind, namespace, name).ok();
    assert_eq!(key.is_some(), is_valid, "{kind:?} {namespace:?} {name:?}");
    let from_wire =
        serde_json::from_value(serde_json::json!([plane, kind, kind.is_namespaced().then_some(namespace), name])).ok();
    assert_eq!(from_wire, key);
    let Some(key) = key else { return };

    let subject = subjects::state(&key);
    assert_eq!(tokens(&subject)[5..].join("."), name);
    let is_under = |filter: String| subject.starts_with(filter.strip_suffix('>').unwrap());
    assert!(is_under(subjects::plane_state(plane)));
    assert_eq!(is_under(subjects::plane_state("platform")), plane.is_platform());
    for other in Kind::ALL {
        assert_eq!(is_under(subjects::kind_state(plane, *other)), *other == kind, "{subject}");
    }
    assert_eq!(subjects::parse_state(&subject), Some(key));
}
