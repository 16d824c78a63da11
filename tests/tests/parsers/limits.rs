//! Input that exceeds a documented limit is refused with a message that names the limit. Each test runs in a process
//! with capped memory, to show that refusing the input does not take too much.

use std::{env, fmt::Display, process::Command, thread};

use berth_bus::subjects;
use berth_model::{
    DnsLabel, Key, Kind, Object, Spec,
    manifest::{self, MAX_BYTES, MAX_DEPTH, MAX_OBJECTS},
};
use berth_tenancy::render::{Context, render};
use rustix::process::{Resource, Rlimit, setrlimit};
use serde_json::{Value, json};

/// The memory limit that the Helm chart gives a service, in bytes.
const CAP: u64 = 512 << 20;
const IS_CHILD: &str = "BERTH_TEST_CAPPED";

/// Runs the calling test again in a child process, which aborts if it needs more memory than [`CAP`].
fn capped(test: impl FnOnce()) {
    if env::var_os(IS_CHILD).is_some() {
        setrlimit(Resource::Data, Rlimit { current: Some(CAP), maximum: Some(CAP) }).unwrap();
        let mut probe = Vec::<u8>::new();
        assert!(std::hint::black_box(&mut probe).try_reserve(CAP as usize).is_err(), "the cap is not enforced");
        return test();
    }
    let mut child = Command::new(env::current_exe().unwrap());
    let output = child.args(["--exact", thread::current().name().unwrap()]).env(IS_CHILD, "1").output().unwrap();
    let printed = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    assert!(output.status.success() && printed.contains(" 1 passed"), "{}: {printed}", output.status);
}

#[track_caller]
fn assert_refused<T>(result: Result<T, impl Display>, limit: &str) {
    let refusal = result.err().expect("it was accepted").to_string();
    assert!(refusal.contains(limit) && refusal.len() < 2000, "{} bytes: {refusal:.2000}", refusal.len());
}

fn event(text: impl AsRef<[u8]>) -> Result<usize, String> {
    manifest::parse(text.as_ref()).map(|manifests| manifests.len())
}

/// YAML that holds `leaf` 9 to the power of `levels` times.
fn alias_bomb(leaf: &str, levels: usize) -> String {
    let level = |n| format!("a{}: &a{0} [{}]\n", n + 1, format!("*a{n},").repeat(9));
    format!("a0: &a0 {leaf}\n{}", (0..levels).map(level).collect::<String>())
}

#[test]
fn an_event_that_is_too_large() {
    capped(|| {
        assert_eq!(event(format!("a: {}", "x".repeat(MAX_BYTES - 3))), Ok(1));
        assert_refused(event(format!("a: {}", "x".repeat(MAX_BYTES - 2))), "the limit is 4194304");
    });
}

#[test]
fn an_event_with_too_many_objects() {
    capped(|| {
        for (start, object, end) in [("", "a: 1\n---\n", ""), ("[", "{},", "]"), ("", "{}", "")] {
            let objects = |count| event(format!("{start}{}{end}", object.repeat(count)));
            assert_eq!(objects(MAX_OBJECTS), Ok(MAX_OBJECTS));
            assert_refused(objects(MAX_OBJECTS + 1), "the limit is 10000");
            assert_refused(objects(3 * MAX_OBJECTS), "the limit is 10000");
        }
        assert_refused(event("{}".repeat(MAX_BYTES / 2)), "the limit is 10000");
    });
}

#[test]
fn an_event_that_is_nested_too_deeply() {
    capped(|| {
        for (open, close) in [("[", "]"), ("{\"a\":", "}"), ("- ", "")] {
            let nested = |levels: usize| event(format!("{}{{}}{}", open.repeat(levels - 1), close.repeat(levels - 1)));
            assert_eq!(nested(MAX_DEPTH), Ok(1));
            assert_refused(nested(MAX_DEPTH + 1), "more than 64 levels");
            assert_refused(nested(MAX_BYTES / 8), "more than 64 levels");
        }
        let chain: String = (0..MAX_DEPTH).map(|n| format!("a{}: &a{0} [*a{n}]\n", n + 1)).collect();
        assert_refused(event(format!("a0: &a0 x\n{chain}")), "more than 64 levels");
    });
}

#[test]
fn an_event_with_too_many_nodes() {
    capped(|| assert_refused(event(format!("[[{}]]", "1,".repeat(MAX_BYTES / 2 - 2))), "more than 500000 scalars"));
}

#[test]
fn aliases_that_multiply_nodes() {
    // Of all nodes, a map with one key takes the most memory.
    capped(|| assert_refused(event(alias_bomb("{a: {a: {a: {a: {a: {}}}}}}", 12)), "more than 500000 scalars"));
}

#[test]
fn aliases_that_multiply_text() {
    capped(|| assert_refused(event(alias_bomb(&"x".repeat(1 << 20), 2)), "more than 16777216 bytes of text"));
}

#[test]
fn too_many_anchors_aliases_or_merges() {
    capped(|| {
        let repeated = |item: &str, count| event(format!("a: &a {{}}\nb: [{}]", item.repeat(count)));
        assert_refused(repeated("&b 1,", 50_000), "more than 50000 anchors");
        let nested = format!("{}{}{}", "&a [".repeat(60), "1,".repeat(20_000), "]".repeat(60));
        assert_refused(event(nested), "more than 1000000 scalars and brackets under anchors");
        assert_refused(repeated("*a,", 50_001), "more than 50000 aliases");
        assert_refused(repeated("{<<: *a},", 10_001), "more than 10000 merge keys");
    });
}

#[test]
fn a_refusal_does_not_repeat_a_long_key() {
    capped(|| assert_refused(event(format!("? {}\n: 1\n", "x".repeat(1 << 20)).repeat(2)), "line 3"));
}

#[test]
fn names_that_are_too_long() {
    capped(|| {
        for length in [254, MAX_BYTES] {
            let name = "a".repeat(length);
            assert_refused(name.parse::<DnsLabel>(), "at most 63");
            assert_refused(Key::platform(Kind::Cluster, &name, "a"), "at most 63");
            assert_refused(Key::platform(Kind::Cluster, "a", &name), "at most 253");
            assert_eq!(subjects::parse_state(&format!("berth.state.platform.cluster.a.{name}")), None);
        }
    });
}

fn stored<S: Spec>(mut object: Value) -> Object<S> {
    object["metadata"] = json!({"name": "a", "uid": "uid"});
    Object::from_platform(&object).unwrap()
}

/// Renders a Template with one object that holds `data`.
fn template(parameters: Value, arguments: Value, data: Value) -> Result<(), String> {
    let object = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "a"}, "data": data});
    let template = stored(json!({"parameters": parameters, "resources": {"manifests": [object]}}));
    let (space, instance) = (stored(json!({})), serde_json::from_value(json!({"parameters": arguments})).unwrap());
    let context = Context { space: &space, account: None, instance: &instance, is_mandatory: false };
    render(&template, &context).map(drop).map_err(|error| error.message.to_string())
}

#[test]
fn a_large_parameter_that_is_repeated() {
    capped(|| {
        let large = json!([{"name": "A", "value": "x".repeat(512 << 10)}]);
        assert_eq!(template(large.clone(), json!([]), json!("${A}${A}")), Ok(()));
        for data in [json!("${A}".repeat(100_000)), json!(vec!["${{A}}"; 100_000])] {
            assert_refused(template(large.clone(), json!([]), data.clone()), "more than 1048576 bytes");
            assert_refused(template(json!([{"name": "A"}]), large.clone(), data), "more than 1048576 bytes");
        }
    });
}

#[test]
fn a_default_with_aliases_that_is_repeated() {
    capped(|| {
        let bomb = alias_bomb(&"x".repeat(100), 4);
        // A parameter's default may hold several YAML documents. Only the last is kept, but all are parsed, so all must
        // count towards the limit.
        for default in [bomb.clone(), format!("{bomb}---\n[]")] {
            let parameters = json!([{"name": "A", "value": default}]);
            assert_refused(template(parameters, json!([]), json!(vec!["${{A}}"; 2000])), "more than 1048576 bytes");
        }
    });
}

#[test]
fn a_long_key_above_many_values() {
    capped(|| {
        let mut items = vec![json!(""); 200_000];
        items.push(json!("${A}${A}"));
        let parameters = json!([{"name": "A", "value": "x".repeat(600 << 10)}]);
        assert_refused(template(parameters, json!([]), json!({"k".repeat(500_000): items})), "more than 1048576 bytes");
    });
}

#[test]
fn too_many_parameters_or_too_much_to_validate() {
    capped(|| {
        assert_refused(template(json!(vec![json!({"name": "A"}); 257]), json!([]), json!({})), "256 parameters");
        let arguments = json!([{"name": "A", "value": "x".repeat((16 << 10) + 1)}]);
        assert_refused(template(json!([{"name": "A", "validation": "x"}]), arguments, json!({})), "16384 bytes");
    });
}
