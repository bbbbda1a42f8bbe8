//! What the subscriber writes, and what it leaves out.

use std::{
    net::TcpListener,
    sync::mpsc,
    time::{Duration, Instant},
};

use http::{HeaderMap, Method, Request};
use serde_json::json;
use tracing::{debug, error_span, field, info, warn};

use super::*;
use crate::tls::ClientKeys;

const HOSTILE: &str = "a \"b\"\\\nlevel=error \u{1b}[2J\u{202e}";

fn logged(format: Format, level: Level, act: impl FnOnce()) -> Vec<String> {
    let (sender, lines) = mpsc::channel();
    let sink = move |line: &[u8]| {
        sender
            .send(str::from_utf8(line).unwrap().to_owned())
            .unwrap();
    };
    let subscriber = subscriber(Options { format, level }, None, sink);
    tracing::subscriber::with_default(subscriber, act);
    lines.try_iter().collect()
}

/// The logfmt lines, each without its timestamp, which is checked here.
fn logfmt(level: Level, act: impl FnOnce()) -> Vec<String> {
    let untimed = |line: &String| {
        let (time, rest) = line.strip_prefix("ts=").unwrap().split_once(' ').unwrap();
        time.parse::<Timestamp>().unwrap();
        rest.strip_suffix('\n').unwrap().to_owned()
    };
    logged(Format::Logfmt, level, act)
        .iter()
        .map(untimed)
        .collect()
}

#[test]
fn logfmt_quotes_what_could_forge_a_field_or_a_line() {
    assert_eq!(
        logfmt(Level::INFO, || info!(
            pod = "a-1",
            empty = "",
            reply = HOSTILE,
            level = 3,
            "pod refused"
        )),
        [
            r#"level=info msg="pod refused" pod=a-1 empty="" reply="a \"b\"\\\nlevel=error \u001b[2J\u202e" field_level=3"#
        ]
    );
}

#[test]
fn json_keeps_text_and_types() {
    let lines = logged(Format::Json, Level::INFO, || {
        warn!(reply = HOSTILE, n = -3, ok = true, x = f64::NAN, "hi");
    });
    assert!(lines[0].contains(r"\u001b[2J\u202e"), "{}", lines[0]);
    let mut line: serde_json::Value = serde_json::from_str(&lines[0]).unwrap();
    line.as_object_mut().unwrap().remove("ts").unwrap();
    assert_eq!(
        line,
        json!({"level": "warn", "msg": "hi", "reply": HOSTILE, "n": -3, "ok": true, "x": "NaN"})
    );
}

#[test]
fn a_line_carries_its_spans_fields_and_each_key_once() {
    let lines = logfmt(Level::WARN, || {
        let review = error_span!("review", uid = "u1", user = field::Empty).entered();
        review.record("user", "alice");
        let _pod = error_span!("pod", pod = "outer").entered();
        info!("hidden");
        warn!(pod = "inner", "refused");
    });
    assert_eq!(
        lines,
        ["level=warn msg=refused uid=u1 user=alice pod=inner"]
    );
}

#[test]
fn the_spans_of_traces_are_disabled_while_tracing_is_off() {
    let lines = logfmt(Level::DEBUG, || {
        let span = traces::pod_step("prepare pod", "prod", "db-1", "u1");
        assert!(span.is_disabled());
        span.in_scope(|| info!("called"));
    });
    assert_eq!(lines, ["level=info msg=called"]);
}

#[test]
fn a_line_in_a_callers_trace_has_its_ids_and_a_silent_collector_holds_up_no_shutdown() {
    const TRACE: &str = "0000000000000000000000000000abcd";
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let endpoint = format!("http://{}", silent.local_addr().unwrap());
    let mut variables = traces::Variables::new([("OTEL_EXPORTER_OTLP_ENDPOINT".into(), endpoint)]);
    let settings = traces::Settings::read(&mut variables).unwrap().unwrap();
    let exporter = Exporter::start(&settings, ClientKeys::none().config().unwrap()).unwrap();
    let (sender, lines) = mpsc::channel();
    let sink = move |line: &[u8]| {
        sender
            .send(str::from_utf8(line).unwrap().to_owned())
            .unwrap();
    };
    let options = Options {
        format: Format::Logfmt,
        level: Level::WARN,
    };

    let mut sent = HeaderMap::new();
    tracing::subscriber::with_default(subscriber(options, Some(&exporter), sink), || {
        assert!(traces::api_call(&Method::GET, "/api/v1/pods").is_disabled());
        for sampled in ["01", "00"] {
            let request = Request::post("/admission/no-downscale")
                .header(
                    "traceparent",
                    format!("00-{TRACE}-00000000000000ef-{sampled}"),
                )
                .header("tracestate", "vendor=text");
            let _review = traces::review(&request.body(()).unwrap()).entered();
            warn!("refused");
            traces::inject(&traces::api_call(&Method::GET, "/api/v1/pods"), &mut sent);
        }
    });

    let [sampled, unsampled] = lines.try_iter().collect::<Vec<_>>().try_into().unwrap();
    let expected = format!(" msg=refused trace_id={TRACE} span_id=");
    assert!(sampled.contains(&expected), "{sampled}");
    assert!(unsampled.ends_with(" msg=refused\n"), "{unsampled}");
    assert_eq!(sent.keys().collect::<Vec<_>>(), ["traceparent"]);
    let passed_on = sent["traceparent"].to_str().unwrap();
    assert!(
        passed_on.contains(TRACE) && passed_on.ends_with("-00"),
        "{passed_on}"
    );

    // The export itself would wait for 10 s.
    let stopping = Instant::now();
    exporter.finish();
    assert!(stopping.elapsed() < Duration::from_secs(5));
}

#[test]
fn libraries_are_heard_only_from_warn() {
    let lines = logfmt(Level::DEBUG, || {
        debug!("ours");
        info!(target: "h2::codec", "chatter");
        warn!(target: "h2::codec", "trouble");
    });
    assert_eq!(lines, ["level=debug msg=ours", "level=warn msg=trouble"]);
}
