use proptest::prelude::*;
use serde_json::{Value, json};

use super::{meter::TOO_COSTLY, *};
use crate::model::endpoint::parse_path;

const LARGEST_REPLY: usize = 256 * 1024;

fn with(value: Value) -> Variables {
    Variables::from_iter([("v".to_owned(), value)])
}

fn sample() -> Variables {
    with(json!({
        "n": 3, "big": u64::MAX, "half": 0.5, "none": null, "text": " a,b ",
        "list": [1, 2, 3], "map": {"c": 1, "a": 2, "d": 3, "b": 4, "e": 5},
    }))
}

/// Returns a list of this element that is as long as a reply can be.
fn largest_list_of(element: &Value) -> Variables {
    let count = (LARGEST_REPLY - 1) / (element.to_string().len() + 1);
    with(vec![element.clone(); count].into())
}

#[test]
fn expressions_work_on_json() {
    for (source, expected) in [
        ("v.n + 1", json!(4)),
        ("v.n - 4", json!(-1)),
        ("type(v.n) == int && type(v.big) == uint", json!(true)),
        ("v.big", json!(u64::MAX)),
        ("v.half < v.n && v.n == 3.0", json!(true)),
        (
            "v.none == null && has(v.none) && !has(v.absent)",
            json!(true),
        ),
        (
            "{'a': [v.n, null], 'b': {}}",
            json!({"a": [3, null], "b": {}}),
        ),
        ("v.list.filter(x, x > 1).map(x, x * 2)", json!([4, 6])),
        ("v.list.map(x, x > 2, string(x))", json!(["3"])),
        (
            "v.list.exists_one(x, x == 2) && v.list.all(x, x > 0)",
            json!(true),
        ),
        (
            "v.list.exists(x, v.list.exists(y, x + y == 7))",
            json!(false),
        ),
        (
            "'a' in v.map && 2 in v.list && v['list'][0] == 1",
            json!(true),
        ),
        ("v.absent || true", json!(true)),
        ("v.?absent.?deeper.or(v.?n).value()", json!(3)),
        ("[v.?absent.orValue(7), v.?n.hasValue()]", json!([7, true])),
        ("v.text.trim().split(',')", json!(["a", "b"])),
        ("['é1'.split(''), ''.split(',')]", json!([["é", "1"], [""]])),
        ("['a', 'b'].join('-') + ['c', 'd'].join()", json!("a-bcd")),
        (
            "[seconds('35m'), seconds('1ms'), seconds('0')]",
            json!([2100, 1, 0]),
        ),
        (
            "[int('7'), uint(7), double('1.5'), size(bytes('é'))]",
            json!([7, 7, 1.5, 2]),
        ),
        ("bool('true') && dyn('ab').size() == 2", json!(true)),
        (
            "'abc'.startsWith('a') && 'abc'.endsWith('c') && 'abc'.contains('b')",
            json!(true),
        ),
    ] {
        assert_eq!(check(source, &["v"]), Ok(()), "{source}");
        assert_eq!(evaluate(source, &sample()), Ok(expected), "{source}");
    }
}

#[test]
fn a_loop_takes_the_keys_of_a_map_in_order() {
    assert_eq!(
        evaluate("v.map.map(k, k).join()", &sample()),
        Ok(json!("abcde"))
    );
}

#[test]
fn an_error_says_what_is_wrong_without_the_value() {
    for (source, expected) in [
        ("v.absent", "there is no key \"absent\""),
        ("v['\\u001b[2Ja\\nb']", "there is no key \"a b\""),
        (
            "v.none.left",
            "a field is read from null, so test for that first, as in x != null && x.field",
        ),
        ("v.none < 1", "< cannot be applied to null and int"),
        ("v.none ? 1 : 2", "expected bool, but got null"),
        ("[v.none].join()", "join: expected string, but got null"),
        ("v.list[3]", "the list has no element 3"),
        ("v.list[0.5]", "a value of type double cannot be an index"),
        ("v.text + v.list", "+ cannot be applied to string and list"),
        ("v.list + v.map", "+ cannot be applied to a map"),
        ("v.text < 1", "< cannot be applied to string and int"),
        ("v.n ? 1 : 2", "expected bool, but got int"),
        (
            "v.none.all(x, x)",
            "a loop needs a list or a map, but got null",
        ),
        ("v.list.join(',')", "join: expected string, but got int"),
        ("1 / 0", "division by zero"),
        ("v.big + 1u", "a number is out of range"),
        ("1.0 / 0.0", "the result is not a finite number"),
        ("{1: 2}", "the keys of a map in a result must be strings"),
        ("b'a'", "a result cannot hold bytes: use string(x)"),
        ("v.?n", "a result cannot hold an optional: use x.orValue(y)"),
        ("other", "there is no variable \"other\" here"),
    ] {
        assert_eq!(
            evaluate(source, &sample()),
            Err(expected.to_owned()),
            "{source}"
        );
    }
    let error = evaluate("seconds('1d')", &sample()).unwrap_err();
    assert!(error.starts_with("seconds: not a duration"), "{error}");
}

#[test]
fn a_check_refuses_what_could_never_be_worked_out() {
    for (source, expected) in [
        (" ", "the expression is empty"),
        ("v.n ==", "not valid CEL at column 7"),
        ("v.n\n= 1", "not valid CEL at line 2, column 1"),
        ("w.n", "there is no variable \"w\" here, only v"),
        ("v.all(x, x) && x", "there is no variable \"x\" here"),
        ("v.replace('a', 'b')", "there is no function \"replace\""),
        ("v.matches('a')", "there is no function \"matches\""),
        (".size(v)", "there is no function \".size\""),
        ("split(v, ',')", "split is written x.split(y)"),
        ("v.filter(true)", "filter is written list.filter("),
        ("Pod{name: 1}", "there is no type \"Pod\""),
        (
            "v.all(a, v.all(b, v.all(c, v.all(d, d))))",
            "loops are nested at most 3 deep",
        ),
        (
            &format!("'{}'", "a".repeat(1023)),
            "an expression is at most 1024 bytes",
        ),
        (
            &format!("v{}", ".a".repeat(48)),
            "an expression is at most 48 levels",
        ),
        (&"[".repeat(1000), "an expression is at most 48 levels"),
    ] {
        let error = check(source, &["v"]).unwrap_err();
        assert!(error.starts_with(expected), "{source}: {error}");
    }
}

#[test]
fn a_mention_is_found_in_the_tree_and_not_in_the_text() {
    for (source, expected) in [
        ("response.status == 404", true),
        ("response['status'] == 404", true),
        ("response.?status.orValue(0) == 404", true),
        ("[1].exists(x, x == response . status)", true),
        ("response.json.status == 'response.status'", false),
        ("read.response.status // response.status", false),
        ("[read].exists(response, response.status == 404)", false),
        ("response.status ==", false),
    ] {
        assert_eq!(mentions(source, "response", "status"), expected, "{source}");
    }
}

#[test]
fn one_loop_over_the_largest_reply_is_within_the_budget() {
    let mut nested = json!(0);
    for _ in 0..100 {
        nested = json!({"": nested});
    }
    let shard = json!({"index": "logs-1", "shard": "0", "state": "STARTED", "node": "search-2"});
    for element in [json!(1), json!(""), json!({"a": 1}), nested, shard] {
        let reply = largest_list_of(&element);
        let count = reply["v"].as_array().unwrap().len();
        for (source, expected) in [
            ("v.filter(x, x != null && x != 2).size()", json!(count)),
            ("v.map(x, x).size()", json!(count)),
            ("v.exists(x, x == null || x == 2)", json!(false)),
        ] {
            assert_eq!(
                evaluate(source, &reply),
                Ok(expected),
                "{source} of {element}"
            );
        }
    }
}

#[test]
fn a_loop_can_look_each_key_up_in_the_largest_reply() {
    let nodes: Variables = (0..11_000)
        .map(|node| (format!("n{node}"), json!({"shards": node % 2})))
        .collect();
    let reply = with(json!({"nodes": nodes}));
    let source = "v.nodes.filter(k, k in v.nodes && v.nodes[k].shards > 0).size()";
    assert_eq!(evaluate(source, &reply), Ok(json!(5500)));
}

#[test]
fn what_would_take_much_time_or_memory_runs_out_of_budget() {
    let digits = largest_list_of(&json!(1));
    let text = with("a".repeat(LARGEST_REPLY).into());
    let errors = ["1 / 0 == 1"; 60].join(" || ");
    for (source, reply) in [
        ("v.exists(a, v.exists(b, a != b))", &digits),
        ("v.exists(a, v.exists(b, a != b)) || true", &digits),
        ("v.map(a, v)", &digits),
        ("v.exists(a, 2 in v)", &digits),
        ("v.exists(a, v != v)", &digits),
        ("v.exists(a, v - 1)", &digits),
        (&format!("v.exists(a, {errors})"), &digits),
        (&format!("v.map(a, '{}')", "a".repeat(900)), &digits),
        (&format!("[v]{}", ".map(a, a + a)".repeat(30)), &text),
        (&format!("[1]{}", ".map(a, [a, a, a])".repeat(30)), &text),
        ("v.split('').join(v)", &text),
        ("(v + v + v + v).split('')", &text),
        (
            "[{'a': {'b': v}}.?a].all(o, v.split('').exists(c, o.b.c))",
            &text,
        ),
    ] {
        assert_eq!(
            evaluate(source, reply),
            Err(TOO_COSTLY.to_owned()),
            "{source}"
        );
    }
}

#[test]
fn a_result_is_bounded_in_size_and_in_depth() {
    let text = with("a".repeat(LARGEST_REPLY - 2).into());
    assert_eq!(evaluate("v", &text).as_ref(), Ok(&text["v"]));
    assert_eq!(
        evaluate("[v]", &text).unwrap_err(),
        "a result is at most 256 KiB"
    );
    let nested = |levels| with((1..levels).fold(json!(0), |inner, _| json!([inner])));
    assert!(evaluate("v", &nested(32)).is_ok());
    assert_eq!(
        evaluate("v", &nested(33)).unwrap_err(),
        "a result is at most 32 levels deep"
    );
    assert_eq!(
        evaluate("v", &nested(200)).unwrap_err(),
        "a variable is nested too deeply"
    );
}

#[test]
fn the_deepest_expressions_need_at_most_half_of_a_threads_stack() {
    let run = || {
        let deep = with((0..130).fold(json!(0), |inner, _| json!({"a": inner})));
        for (before, after) in [
            ("(", ")"),
            ("[", "]"),
            ("{1:", "}"),
            ("dyn(", ")"),
            ("!-", ""),
            ("true?1:", ""),
            ("1+", ""),
            ("", ".a"),
            ("", ".?a"),
            ("", "[0]"),
            ("", ".trim()"),
            ("", ".map(x,[[[[v]]]])"),
        ] {
            for count in (1..50).chain([1015 / (before.len() + after.len())]) {
                let source = format!("{}v{}.size()", before.repeat(count), after.repeat(count));
                let Err(error) = evaluate(&source, &deep) else {
                    continue;
                };
                assert!(!error.starts_with("not valid CEL"), "{source}: {error}");
            }
        }
    };
    let thread = std::thread::Builder::new().stack_size(1 << 20).spawn(run);
    thread.unwrap().join().unwrap();
}

#[test]
fn a_value_in_a_path_stays_in_its_place() {
    for (template, value, expected) in [
        (
            "/a/{{ v }}/b",
            json!("../x?y#z é"),
            "/a/..%2Fx%3Fy%23z%20%C3%A9/b",
        ),
        ("{{v}}", json!("//host"), "/%2F%2Fhost"),
        (
            "a b?q={{ v }}&r={{ v == '' }}",
            json!(""),
            "/a%20b?q=&r=true",
        ),
        ("/?q={{ v }}", json!(".."), "/?q=.."),
        ("/?q={{ v }}", json!("a&b=c+d-._~"), "/?q=a%26b%3Dc%2Bd-._~"),
        ("/{{ v }}@//{x}", json!(-7), "/-7@//%7Bx%7D"),
        ("/{{ {'a': {'}}': v}}.a['}}'] }}", json!(1.5), "/1.5"),
        ("/{{ v }}", json!("{{ v }}"), "/%7B%7B%20v%20%7D%7D"),
    ] {
        assert_eq!(
            template::path(template, &with(value)).as_deref(),
            Ok(expected)
        );
    }
}

#[test]
fn a_path_that_would_lead_elsewhere_is_refused() {
    for (template, value, expected) in [
        ("/members/{{ v }}", json!(""), "another path"),
        ("/members/{{ v }}?a", json!("."), "another path"),
        ("/members/{{ v }}/a", json!(".."), "another path"),
        ("/members/.%2{{ v }}/a", json!("e"), "a segment of dots"),
        (
            "/{{ v }}",
            json!(null),
            "must be a string, a number or a bool",
        ),
        (
            "/?{{ v }}",
            json!([1]),
            "must be a string, a number or a bool",
        ),
        ("/{{ v }}", json!(" ".repeat(1400)), "at most 4096 bytes"),
        ("//{{ v }}/a", json!("host"), "no scheme or host"),
        ("{{ v }}://host", json!("http"), "no scheme or host"),
        ("/{{ v }}#a", json!(1), "no fragment"),
        ("/{{ v }", json!(1), "a {{ has no }}"),
        (&"/{{ v }}".repeat(9), json!(1), "at most 8 expressions"),
    ] {
        let error = template::path(template, &with(value)).unwrap_err();
        assert!(error.contains(expected), "{template}: {error}");
    }
}

#[test]
fn a_value_in_a_header_cannot_start_another() {
    let variables = with(json!("a\r\nHost: b"));
    assert_eq!(
        template::header("id=\"{{ v }}\"; x", &variables).as_deref(),
        Ok("id=\"a%0D%0AHost%3A%20b\"; x")
    );
    assert!(template::header("a\r\nHost: b", &variables).is_err());
    assert_eq!(template::expressions("{{ a }}-{{b}}"), ["a", "b"]);
}

/// Generates expressions that parse, with any mix of types.
fn any_expression() -> impl Strategy<Value = String> {
    let leaf = "v|v\\.(n|big|half|none|text|list|map)|x|null|true|0|-1|1u|1e308|''|'a'|b'a'|int\
                |9223372036854775807|\\(-9223372036854775808\\)";
    let form = prop::sample::select(vec![
        "(A + B)",
        "(A - B)",
        "(A * B)",
        "(A / B)",
        "(A % B)",
        "(A < B)",
        "(A == B)",
        "(A in B)",
        "(A || B)",
        "(A ? B : A)",
        "-(A)",
        "!(A)",
        "[A, ?B]",
        "[A, B]",
        "{A: B}",
        "{?A: B}",
        "(A)[B]",
        "(A)[?B]",
        "(A).?a",
        "has((A).a)",
        "(A).map(x, B)",
        "(A).filter(x, B)",
        "(A).all(x, B)",
        "(A).exists_one(x, B)",
        "(A).split(B)",
        "(A).join(B)",
        "(A).trim()",
        "(A).or(B)",
        "(A).orValue(B)",
        "(A).value()",
        "(A).contains(B)",
        "int(A)",
        "uint(A)",
        "double(A)",
        "string(A)",
        "bytes(A)",
        "bool(A)",
        "size(A)",
        "type(A)",
        "seconds(A)",
    ]);
    leaf.prop_recursive(4, 16, 2, move |inner| {
        (form.clone(), inner.clone(), inner)
            .prop_map(|(form, left, right)| form.replace('A', &left).replace('B', &right))
    })
}

proptest! {
    #[test]
    fn any_expression_gives_the_same_outcome_twice(source in any_expression()) {
        let mut variables = sample();
        variables.insert("x".to_owned(), json!([]));
        prop_assert_eq!(check(&source, &["v", "x"]), Ok(()));
        prop_assert_eq!(evaluate(&source, &variables), evaluate(&source, &variables));
    }

    #[test]
    fn any_text_gives_a_value_or_a_short_printable_error(
        source in r#"([-v.,:?!()\[\]{}'"`\\ \nrbuUx0-9eé😀]|\\[uUx0-7][0-9a-fé]{0,8}|'''|\.map\(|has\(|\{\{|\PC){0,12}"#
    ) {
        for source in [format!("'{source}'"), format!("b\"{source}\""), format!("r'{source}"), source] {
            let errors = [evaluate(&source, &sample()).err(), template::path(&source, &sample()).err()];
            for error in errors.into_iter().flatten() {
                prop_assert!(error.chars().count() <= LONGEST_ERROR);
                prop_assert!(!error.contains(char::is_control));
            }
        }
    }

    #[test]
    fn a_path_that_was_parsed_before_is_unchanged(text in "[ -~é]{0,24}") {
        if let Ok(path) = parse_path(&text) {
            prop_assert_eq!(template::path(&path, &Variables::new()), Ok(path));
        }
    }

    #[test]
    fn no_value_changes_the_shape_of_a_path(value in "[ -~é\r\n]{0,8}|[./%2e]{0,4}") {
        match template::path("/a/{{ v }}/b?c={{ v }}", &with(json!(value))) {
            Ok(path) => {
                let uri: http::Uri = path.parse().unwrap();
                prop_assert_eq!(uri.path().split('/').count(), 4);
                let query: Vec<_> = form_urlencoded::parse(uri.query().unwrap().as_bytes()).collect();
                prop_assert_eq!(query, [("c".into(), value.as_str().into())]);
            }
            Err(_) => prop_assert!(["", ".", ".."].contains(&value.as_str())),
        }
    }
}
