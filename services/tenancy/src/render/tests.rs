use berth_model::Object;
use serde_json::json;

use super::*;

fn stored<S: berth_model::Spec>(mut object: Value) -> Object<S> {
    object["metadata"]["uid"] = json!("uid");
    Object::from_platform(&object).unwrap()
}

fn rendered(template: Value, arguments: Value, is_mandatory: bool) -> Result<Rendered, RenderError> {
    let space =
        stored(json!({"metadata": {"name": "shop", "labels": {"kiosk.sh/account": "web", "a.b/Tier": "gold"}}}));
    let account = stored(json!({"metadata": {"name": "web", "annotations": {"cost": "7"}}}));
    let instance = serde_json::from_value(json!({"template": "t", "parameters": arguments})).unwrap();
    let mut template = template;
    template["metadata"] = json!({"name": "t"});
    render(&stored(template), &Context { space: &space, account: Some(&account), instance: &instance, is_mandatory })
}

fn holding(value: Value) -> Value {
    json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "c"}, "data": value})
}

fn filled(text: &str, given: &str) -> Result<Value, String> {
    let parameters = json!([{"name": "GIVEN"}, {"name": "LIST", "value": "[1, a]"}, {"name": "N", "value": "2"}, {"name": "namespace"}]);
    let template = json!({"parameters": parameters, "resources": {"manifests": [holding(json!({"${N}": text}))]}});
    let arguments = json!([{"name": "GIVEN", "value": given}, {"name": "GIVEN", "value": "second"}]);
    rendered(template, arguments, false)
        .map(|rendered| rendered.objects[0]["data"]["${N}"].clone())
        .map_err(|error| error.message.to_string())
}

#[test]
fn names_are_filled_in_as_kiosk_does() {
    let cases = [
        ("a ${N}-${GIVEN}", json!("a 2-x")),
        ("${{N}}", json!(2)),
        ("${{LIST}}", json!([1, "a"])),
        ("a ${{N}}", json!("a ${{N}}")),
        ("$${N} $$${N}", json!("${N} $${N}")),
        ("${OTHER} ${n} ${ ${N", json!("${OTHER} ${n} ${ ${N")),
        ("${{OTHER}}", json!("${OTHER}")),
        ("${namespace} ${NameSpace} ${ACCOUNT}", json!("shop shop web")),
        ("${NAMESPACE.metadata.labels.a.b/Tier} ${account.metadata.annotations.cost}", json!("gold 7")),
    ];
    for (text, expected) in cases {
        assert_eq!(filled(text, "x"), Ok(expected), "{text}");
    }
    let error = filled("${namespace.metadata.labels.a.b/tier}", "").unwrap_err();
    assert!(error.starts_with("resources.manifests[0].data.${N}: ") && error.ends_with("lack a.b/tier"), "{error}");
}

#[test]
fn a_given_value_stays_a_value() {
    for given in ["a\nkind: Secret", "[1]", "{a: b}", "${N}", "$${N}", "1.10", "007", "null", "1e3", ""] {
        assert_eq!(filled("${{GIVEN}}", given), Ok(json!(given)));
        assert_eq!(filled("<${GIVEN}>", given), Ok(json!(format!("<{given}>"))));
    }
    assert_eq!(["0.5", "true"].map(|given| filled("${{GIVEN}}", given).unwrap()), [json!(0.5), json!(true)]);
    assert!(filled(&"${GIVEN}".repeat(2000), &"x".repeat(1000)).unwrap_err().contains("add more than"));
}

#[test]
fn parameters_are_validated() {
    let template = json!({"parameters": [{"name": "A", "value": "x", "required": true, "validation": "^[0-9]*$"}]});
    let error = |arguments| rendered(template.clone(), arguments, false).err().map(|error| error.message.to_string());
    assert_eq!(error(json!([{"name": "A", "value": ""}])), None);
    assert!(error(json!([])).unwrap().contains("A is required"));
    assert!(error(json!([{"name": "A", "value": "1\n"}])).unwrap().contains("spec.parameters[0]"));
    assert!(error(json!([{"name": "A"}, {"name": "a"}])).unwrap().contains("no parameter \"a\""));
}

#[test]
fn objects_are_confined_to_the_space() {
    let with =
        |objects: Value, is_mandatory| rendered(json!({"resources": {"manifests": objects}}), json!([]), is_mandatory);
    let mut foreign = holding(json!({}));
    foreign["metadata"]["namespace"] = json!("other");
    assert_eq!(with(json!([foreign]), true).unwrap().objects[0]["metadata"]["namespace"], "shop");
    let errors = [
        (json!([{"apiVersion": "v1", "kind": "List", "items": [foreign]}]), "names the namespace \"other\""),
        (json!([holding(json!({})), holding(json!({}))]), "resources.manifests[1]: ConfigMap c is there twice"),
        (json!([{"apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"name": "berth-x"}}]), "are kept for"),
        (json!([{"apiVersion": "v1", "kind": "Pod", "metadata": "x"}]), "metadata.name is missing"),
    ];
    for (objects, words) in errors {
        let error = with(objects, false).err().unwrap().message.to_string();
        assert!(error.contains(words), "{error}");
    }
}

#[test]
fn what_would_hold_up_the_service_is_refused() {
    let error = |validation: &str, value: &str| {
        let template = json!({"parameters": [{"name": "A", "validation": validation}]});
        rendered(template, json!([{"name": "A", "value": value}]), false).err().map(|error| error.message.to_string())
    };
    assert_eq!([error("^[a-z0-9]([-a-z0-9]{0,251}[a-z0-9])?$", "a"), error("", &"a".repeat(100_000))], [None, None]);
    assert!(error("(a{1000}){100}b", "a").unwrap().contains("the validation of A"));
    assert!(error("a", &"a".repeat(100_000)).unwrap().contains("bytes together"));
}
