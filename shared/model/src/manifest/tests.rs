use serde_json::json;

use super::*;

const CLEAN: &str = "apiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: a\ndata:\n  text: |\n    größe\n    two\n";

fn objects(bytes: impl AsRef<[u8]>) -> Vec<Value> {
    parse(bytes.as_ref()).unwrap().into_iter().map(|manifest| manifest.object).collect()
}

#[test]
fn every_way_of_saving_a_file_reads_the_same() {
    let clean = objects(CLEAN);
    assert_eq!(clean[0]["data"]["text"], "größe\ntwo\n");
    let utf16 = |text: &str, unit: fn(u16) -> [u8; 2]| text.encode_utf16().flat_map(unit).collect::<Vec<u8>>();
    let marked = format!("\u{feff}{CLEAN}");
    let mut exported = clean[0].clone();
    exported["status"] = json!({"phase": "Granted"});
    exported["metadata"] = json!({
        "name": "a", "uid": "1", "resourceVersion": "2", "creationTimestamp": null, "managedFields": [{}],
        "finalizers": [well_known::REQUEST_FINALIZER], "annotations": {LAST_APPLIED: "{}"},
    });
    let variants: Vec<Vec<u8>> = vec![
        marked.clone().into(),
        utf16(&marked, u16::to_le_bytes),
        utf16(&marked, u16::to_be_bytes),
        utf16(CLEAN, u16::to_le_bytes),
        utf16(CLEAN, u16::to_be_bytes),
        CLEAN.replace('\n', "\r\n").into(),
        CLEAN.replace('\n', "\r").into(),
        format!("{CLEAN}\u{1a}").into(),
        format!("# note\n---\n---\n{marked}---\n# end\n").into(),
        clean[0].to_string().into(),
        format!("// a \"note\n{} /* b // c */", clean[0]).replace(",", ", // d\n").into(),
        serde_json::to_string_pretty(&clean).unwrap().replace("  ", "\t").into(),
        json!({"apiVersion": "v1", "kind": "List", "items": [exported]}).to_string().into(),
    ];
    for variant in variants {
        assert_eq!(objects(&variant), clean, "{}", String::from_utf8_lossy(&variant));
    }
    assert_eq!(objects(r#"{"url": "https://a/*b*/"} // c"#), [json!({"url": "https://a/*b*/"})]);
    assert_eq!(objects(format!("{0}\n{0}\n", clean[0])).len(), 2);
}

#[test]
fn scalars_read_as_kubectl_reads_them() {
    let read = objects("a: 0644\nb: yes\nc: '1.30'\nd: 2026-01-01\ne: \"\\ud83d\\ude00\"\non: 1\n");
    assert_eq!(read, [json!({"a": 420, "b": true, "c": "1.30", "d": "2026-01-01", "e": "😀", "on": 1})]);
}

#[test]
fn what_is_written_reads_back() {
    let documents = [
        json!({"//a": null}),
        json!({"/*": "*/"}),
        json!({"a\u{7f}": "\"\u{7f} \u{80} \u{85} \u{9f} \u{fffe} \u{ffff}"}),
        json!({"k".repeat(2000): [{"\u{7f}".repeat(200): "v".repeat(2000)}]}),
    ];
    for document in documents {
        for text in [to_yaml(&document), to_json(&document), document.to_string(), format!("{document:#}")] {
            assert_eq!(objects(&text), std::slice::from_ref(&document), "{text}");
        }
        assert_eq!(objects(format!("{document}{document}")), [document.clone(), document]);
    }
    assert_eq!(objects(format!("{{\"a\"{}: 1}}", " ".repeat(2000))), [json!({"a": 1})]);
}

#[test]
fn a_refusal_names_the_cause() {
    let bomb: String = (1..12).map(|n| format!("a{n}: &a{n} [{}]\n", format!("*a{},", n - 1).repeat(9))).collect();
    let cases: Vec<(Vec<u8>, &str)> = vec![
        ("a: 1\nb: [\nc: 2\n".into(), "line"),
        ("a: 1\na: 2\n".into(), "line 2, column 1"),
        (b"a: 1\nb: gr\xf6\xdfe\n".into(), "line 2, column 6"),
        (b"\xff\xfea\0:".into(), "UTF-16 but is cut off"),
        ("# nothing\n---\n".into(), "no object"),
        (r#"{"kind": "List", "items": []}"#.into(), "no object"),
        ("hello".into(), "plain text"),
        ("a:\u{a0}1\nb: 2\n".into(), "Line 1 has a no-break space"),
        ("[".repeat(100_000).into(), "more than 64 levels"),
        (
            format!("{}{}", "[".repeat(MAX_DEPTH + 1), "]".repeat(MAX_DEPTH + 1)).into(),
            "line 1, column 65: it is nested",
        ),
        (format!("a0: &a0 x\n{bomb}").into(), "more than 500000 scalars"),
        (vec![b' '; MAX_BYTES + 1], "too large"),
    ];
    for (bytes, cause) in cases {
        let refusal = parse(&bytes).unwrap_err();
        assert!(refusal.contains(cause), "{refusal}");
    }
}

#[test]
fn fields_are_found_by_path() {
    let text = "---\n---\na: 1\n---\nkind: List\nitems:\n- spec:\n    typo: 1\n";
    let (document, path) = parse(text.as_bytes()).unwrap()[1].place.clone();
    assert_eq!(locate(text.as_bytes())(document, &format!("{path}.spec.typo")), Some((8, 5)));
}

#[test]
fn a_short_file_is_not_small_if_its_aliases_make_it_large() {
    let aliases = |levels: usize| -> String {
        let level = |n| format!("a{}: &a{0} [{}]\n", n + 1, format!("*a{n},").repeat(9));
        format!("a0: &a0 x\n{}", (0..levels).map(level).collect::<String>())
    };
    let is_small = |file: &str| is_as_small_as(file.as_bytes(), 16 << 10);
    assert!(is_small(CLEAN) && is_small(&aliases(2)) && is_small("a: &a [not closed"));
    assert!(!is_small(&aliases(4)) && !is_small(&CLEAN.repeat(1000)));
}
