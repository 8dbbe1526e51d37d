use serde_json::json;

use super::*;

const HEAD: &str = "apiVersion: v1\nkind: A\n";

fn parse(input: impl AsRef<[u8]>) -> anyhow::Result<Vec<Document>> {
    let mut reader = Reader::default();
    reader.add("f", input.as_ref())?;
    Ok(reader.documents)
}

/// Each document's kind and start.
fn outline(input: impl AsRef<[u8]>) -> String {
    let describe = |document: &Document| {
        format!(
            "{}@{}",
            document.value()["kind"].as_str().unwrap(),
            document.locate("")
        )
    };
    parse(input)
        .unwrap()
        .iter()
        .map(describe)
        .collect::<Vec<_>>()
        .join(" ")
}

fn refusal(input: impl AsRef<[u8]>) -> String {
    // The parser recurses. Give it the main thread's stack, which a test's thread lacks.
    let input = input.as_ref().to_vec();
    let thread = std::thread::Builder::new().stack_size(8 << 20);
    let refuse = move || format!("{:#}", parse(input).unwrap_err());
    thread.spawn(refuse).unwrap().join().unwrap()
}

#[test]
fn empty_documents_are_skipped() {
    assert_eq!(outline(""), "");
    assert_eq!(
        outline(format!("---\n# nothing\n---\n{HEAD}---\n---\n{HEAD}---\n")),
        "A@f:4 A@f:8"
    );
}

#[test]
fn json_may_be_concatenated_indented_with_tabs_or_mixed_with_yaml() {
    let object = "{\n\t\"apiVersion\": \"v1\",\n\t\"kind\": \"A\",\n\t\"x\": [1.0, -2, \"\\ud83d\\ude00]\", null]\n}";
    let documents = parse(format!("{object}{object}\n")).unwrap();
    assert_eq!(
        documents[1].value()["x"],
        json!([1, -2, "\u{1f600}]", null])
    );
    assert_eq!(documents[1].locate("kind"), "f:7");
    assert_eq!(
        outline(format!("{{apiVersion: v1, kind: B}}\n---\n{HEAD}")),
        "B@f:1 A@f:3"
    );
}

#[test]
fn byte_order_marks_and_crlf_make_no_difference() {
    let text = "\u{feff}apiVersion: v1\r\nkind: A\r\nx: |\r\n  é\r\nz: 1\r\n";
    let little: Vec<u8> = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
    let big: Vec<u8> = text.encode_utf16().flat_map(u16::to_be_bytes).collect();
    for bytes in [text.as_bytes().to_vec(), little, big] {
        let documents = parse(bytes).unwrap();
        assert_eq!(documents[0].value()["x"], "é\n");
        assert_eq!(documents[0].locate("z"), "f:5");
    }
}

#[test]
fn lists_are_flattened() {
    let input = "apiVersion: v1\nkind: List\nitems:\n\
        - {apiVersion: v1, kind: AllowList}\n\
        - {apiVersion: v1, kind: List, items: []}\n\
        - apiVersion: v1\n  kind: NodeList\n  items:\n  - metadata: {}\n";
    assert_eq!(outline(input), "AllowList@f:4 Node@f:9");
}

#[test]
fn aliases_and_merge_keys_are_resolved_as_kubectl_resolves_them() {
    let body = "a: &a {p: 1, q: 1}\nb: *a\nc: {<<: *a, p: 2}\nd: {p: 3, <<: [*a, {q: 4, r: 4}]}\ne: {'<<': 1}\n";
    let documents = parse(format!("{HEAD}{body}")).unwrap();
    let value = &documents[0].value();
    assert_eq!(value["b"], json!({"p": 1, "q": 1}));
    assert_eq!(value["c"], json!({"p": 2, "q": 1}));
    assert_eq!(value["d"], json!({"p": 1, "q": 1, "r": 4}));
    assert_eq!(value["e"], json!({"<<": 1}));
    assert_eq!(documents[0].locate("c.q"), "f:3");
}

// The expected values are what kubectl 1.34 makes of the same text.
#[test]
fn scalars_are_typed_as_kubectl_types_them() {
    let value = |text: &str| parse(format!("{HEAD}x: {text}\n")).unwrap()[0].value()["x"].clone();
    let typed =
        "[yes, No, ON, y, ~, NULL, 010, 0o10, 0x1f, 0b11, 1_000, +5, -0x10, 08, 1.0, 1e3, .5, 5.]";
    assert_eq!(
        value(typed).to_string(),
        "[true,false,true,true,null,null,8,8,31,3,1000,5,-16,8,1,1000,0.5,5]"
    );
    for text in "1:30 2001-01-01 10.0.0.1 _1 inf nan 0x + ._5 0x-1".split(' ') {
        assert_eq!(value(text), text);
    }
    assert_eq!(
        value("[!!str 5, !custom '5', !!int '5', !!binary aGk=]"),
        json!(["5", "5", 5, "hi"])
    );
    for text in ["-.inf", "!!int five"] {
        assert!(refusal(format!("{HEAD}x: {text}\n")).starts_with("f:3: "));
    }
}

#[test]
fn the_limits_hold_for_all_files_together() {
    let aliases = ["*a"; 900].join(", ");
    let file = format!("{HEAD}a: &a {}\nb: [{aliases}]\n", "x".repeat(10_000));
    let mut reader = Reader::default();
    let accepted = (0..20).take_while(|_| reader.add("f", file.as_bytes()).is_ok());
    assert!((1..20).contains(&accepted.count()));
}

#[test]
fn one_object_has_a_limit_of_its_own() {
    let row = ["0"; 500].join(",");
    let file = format!("{HEAD}a: &a [{row}]\nb: [{}]\n", ["*a"; 500].join(","));
    assert_eq!(
        refusal(file),
        "f:1: this object has more than 250000 values"
    );
}

#[test]
fn a_field_is_located_at_its_key_or_its_nearest_ancestor() {
    let body = "spec:\n  zones:\n  - name: a\n  - name: b\n    address:\n      10.0.0.1\n  a: 1\n  a.io/b: 2\n";
    let documents = parse(format!("{HEAD}{body}")).unwrap();
    for (field, line) in [
        ("", 1),
        ("status", 1),
        ("spec.zones[1].address", 7),
        ("spec.zones[1].absent.deeper", 6),
        ("spec.zones[2]", 4),
        ("spec.zonesmore", 3),
        ("spec.a.io/b", 10),
    ] {
        assert_eq!(documents[0].locate(field), format!("f:{line}"), "{field}");
    }
}

#[test]
fn a_refusal_names_the_line_and_holds_no_control_character() {
    for (input, expected) in [
        (format!("{HEAD}a: b: c\n"), "f:3: invalid YAML"),
        (format!("{HEAD}kind: B\n"), "f:3: duplicate key \"kind\""),
        (
            format!("{HEAD}\"\\e[2J\": 1\n\"\\e[2J\": 2\n"),
            "f:4: duplicate key",
        ),
        (format!("{HEAD}a: \0\n"), "f:3: a control character"),
        (format!("{HEAD}a: &a [*a]\n"), "f:3: "),
        (
            format!("{HEAD}---\n- 1\n"),
            "f:4: expected a Kubernetes object",
        ),
        (
            format!("{HEAD}---\nkind: A\n"),
            "f:4: apiVersion is missing",
        ),
        (
            "apiVersion: v1\nkind: 1\n".to_owned(),
            "f:2: kind must be a string",
        ),
        ("{\"a\": 1,\n\"a\": 2}".to_owned(), "f:2: duplicate key"),
        (
            "{\"a\": 1}\n{\"a\": 1,\n\"b\" 2}".to_owned(),
            "f:3: invalid JSON",
        ),
    ] {
        let message = refusal(input);
        assert!(message.starts_with(expected), "{message}");
        assert!(!message.contains(char::is_control), "{message:?}");
    }
    assert!(refusal(b"a: 1\nb: \xff").starts_with("f:2: this is not UTF-8"));
}

#[test]
fn exploding_aliases_and_nesting_are_refused() {
    let mut wide = format!("{HEAD}a0: &a0 {}\n", "x".repeat(1_000));
    let mut deep = format!("{HEAD}a0: &a0 x\n");
    for level in 1..200 {
        let alias = format!("*a{} ", level - 1);
        wide += &format!("a{level}: &a{level} [{alias}, {alias}]\n");
        deep += &format!("a{level}: &a{level} [{alias}]\n");
    }
    assert!(refusal(wide).contains("aliases expand"));
    assert!(refusal(deep).contains("nested"));
    let brackets = format!("{}{}", "[".repeat(100_000), "]".repeat(100_000));
    assert!(refusal(format!("{{\"a\": {brackets}}}")).contains("nested"));
    assert!(refusal(format!("{HEAD}a: {brackets}")).starts_with("f:3: "));
}

#[test]
fn endless_input_is_refused_but_thousands_of_documents_are_not() {
    let error = Reader::default().add("f", io::repeat(b' ')).unwrap_err();
    assert!(error.to_string().contains("over 16 MiB"), "{error}");
    let document = format!("---\n{HEAD}a: &a {{b: c}}\nd: *a\n");
    assert_eq!(parse(document.repeat(5_000)).unwrap().len(), 5_000);
}

#[test]
fn a_directory_gives_its_manifests_in_order_and_its_subdirectories_only_on_request() {
    let directory = tempfile::tempdir().unwrap();
    let paths = [directory.path().to_owned()];
    assert!(read(&paths, true).is_err());
    for name in ["d.yaml", ".github"] {
        std::fs::create_dir(directory.path().join(name)).unwrap();
    }
    std::os::unix::fs::symlink(directory.path(), directory.path().join("loop")).unwrap();
    for name in [
        "c.yaml",
        "a.yml",
        "b.json",
        "notes.txt",
        "d.yaml/e.yaml",
        ".github/ci.yaml",
    ] {
        let object = json!({"apiVersion": "v1", "kind": name});
        std::fs::write(directory.path().join(name), object.to_string()).unwrap();
    }
    let outline = |is_recursive| {
        let input = read(&paths, is_recursive).unwrap();
        let kinds = input
            .documents
            .iter()
            .map(|document| document.value()["kind"].clone());
        (kinds.collect::<Value>(), input.skipped_directories.len())
    };
    assert_eq!(outline(false), (json!(["a.yml", "b.json", "c.yaml"]), 2));
    assert_eq!(
        outline(true),
        (json!(["a.yml", "b.json", "c.yaml", "d.yaml/e.yaml"]), 1)
    );
}

#[test]
fn an_input_without_an_object_is_refused_even_beside_a_full_one() {
    let directory = tempfile::tempdir().unwrap();
    let paths = ["full.yaml", "empty.yaml"].map(|name| directory.path().join(name));
    std::fs::write(&paths[0], "{apiVersion: v1, kind: Namespace}").unwrap();
    for empty in [
        "",
        "# nothing\n---\n",
        "{apiVersion: v1, kind: List, items: []}",
    ] {
        std::fs::write(&paths[1], empty).unwrap();
        let error = read(&paths, false).err().unwrap().to_string();
        assert!(error.contains("empty.yaml is empty"), "{error}");
    }
}
