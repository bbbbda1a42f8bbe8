//! Traces, at a stand-in for a collector, at the pods and in the log. `tests/apps/otel.rs` has a real collector.

use std::net::{SocketAddr, TcpListener};
use std::sync::{Arc, Mutex};

use axum_server::tls_rustls::RustlsConfig;
use bytes::Bytes;
use http::{HeaderMap, Uri};
use serde_json::Value;

use crate::harness::{Authority, Reply, Tls, Workload, items, text, wait_for, wait_until};
use crate::support::{PODS_FAILED, setup};

const EXPORT_FAILED: &str = "cannot export traces; spans are dropped until it works again";

fn attribute<'a>(owner: &'a Value, key: &str) -> &'a str {
    let found = items(owner, "/attributes")
        .iter()
        .find(|attribute| attribute["key"] == key);
    found.map_or("", |attribute| text(attribute, "/value/stringValue"))
}

fn keys(span: &Value) -> Vec<&str> {
    let attributes = items(span, "/attributes").iter();
    attributes
        .map(|attribute| text(attribute, "/key"))
        .collect()
}

/// Serves TLS on a loopback port until the result is dropped, to clients that this authority has signed.
fn serve_mutual_tls(
    router: axum::Router,
    authority: &Authority,
) -> (SocketAddr, tokio::runtime::Runtime) {
    let tls = Tls::new(&authority.issue(&["127.0.0.1"]), Some(authority));
    let mut config = Arc::unwrap_or_clone(tls.0);
    config.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];

    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    listener.set_nonblocking(true).unwrap();
    let address = listener.local_addr().unwrap();
    let runtime = tokio::runtime::Runtime::new().unwrap();
    runtime.spawn(async {
        let server =
            axum_server::from_tcp_rustls(listener, RustlsConfig::from_config(config.into()));
        server.unwrap().serve(router.into_make_service()).await
    });
    (address, runtime)
}

#[test]
fn a_reviews_trace_reaches_the_pods_and_is_exported_by_shutdown() {
    let received = Arc::<Mutex<Vec<(HeaderMap, String)>>>::default();
    let into = received.clone();
    let receive = async move |headers, body| into.lock().unwrap().push((headers, body));
    let (address, _receiver) =
        super::serve(axum::Router::new().route("/v1/traces", axum::routing::post(receive)));
    let fixture = setup()
        .env("OTEL_EXPORTER_OTLP_ENDPOINT", &format!("http://{address}"))
        .env("OTEL_EXPORTER_OTLP_HEADERS", "X-Scope-OrgID=team%20a")
        .env("OTEL_EXPORTER_OTLP_PROTOCOL", "http/json")
        .env("OTEL_SERVICE_NAME", "guard")
        .env("OTEL_BSP_SCHEDULE_DELAY", "3600000")
        .start();
    fixture.deploy(&Workload::prepared("db", 2));
    fixture.pod("db-1").on_post(Reply::status(500));

    fixture.scale("db", 1).fails_with(PODS_FAILED);
    fixture.wait_until_idle();
    fixture.replica(0).process.signal("TERM");
    assert!(fixture.replica(0).process.wait().success());

    let [(headers, body)] = received.lock().unwrap().clone().try_into().unwrap();
    assert_eq!(
        [&headers["content-type"], &headers["x-scope-orgid"]],
        ["application/json", "team a"]
    );
    let body: Value = serde_json::from_str(&body).unwrap();
    assert_eq!(
        attribute(&body["resourceSpans"][0]["resource"], "service.name"),
        "guard"
    );
    let spans = items(&body, "/resourceSpans/0/scopeSpans/0/spans");
    let with_id = |id: &str| {
        spans
            .iter()
            .find(|span| span["spanId"] == id)
            .unwrap_or_else(|| panic!("{id}: {body}"))
    };
    let calls = fixture.pod("db-1").calls();
    assert_eq!(calls.len(), 2);
    for (call, name, status) in [(&calls[0], "prepare pod", 2), (&calls[1], "undo pod", 0)] {
        let header: Vec<_> = call.headers["traceparent"]
            .to_str()
            .unwrap()
            .split('-')
            .collect();
        let sent = with_id(header[2]);
        let step = with_id(text(sent, "/parentSpanId"));
        let review = with_id(text(step, "/parentSpanId"));
        assert!(
            [sent, step, review]
                .iter()
                .all(|span| span["traceId"] == header[1])
        );
        assert_eq!(
            (text(step, "/name"), attribute(step, "k8s.pod.name")),
            (name, "db-1")
        );
        assert_eq!(sent["status"]["code"], status);
        assert_eq!(
            keys(sent),
            [
                "http.request.method",
                "url.path",
                "server.address",
                "http.response.status_code"
            ]
        );
        assert_eq!(
            keys(step),
            ["k8s.namespace.name", "k8s.pod.name", "stepdown.review.uid"]
        );
        assert_eq!([&review["kind"], &step["kind"], &sent["kind"]], [2, 1, 3]);
        assert_eq!(review["name"], "POST /admission/prepare-downscale");
        assert_eq!(attribute(review, "stepdown.reason"), "prepare-failed");
        let is_read = |span: &&Value| text(span, "/name").starts_with("GET core/v1/pods");
        assert!(
            spans
                .iter()
                .filter(is_read)
                .any(|span| span["parentSpanId"] == review["spanId"])
        );
    }
    assert!(spans.iter().all(|span| items(span, "/events").is_empty()));
    let failed_call = &fixture.logged("pod call failed")[0];
    let step = with_id(failed_call.field("span_id"));
    assert_eq!(
        [&step["name"], &step["traceId"]],
        ["prepare pod", failed_call.field("trace_id")]
    );
    assert!(!failed_call.raw.contains("k8s."), "{}", failed_call.raw);
    let roots = spans.iter().filter(|span| span["parentSpanId"] == "");
    assert!(
        roots
            .into_iter()
            .all(|span| text(span, "/name").starts_with("POST /admission/")),
        "{body}"
    );
}

#[test]
fn protobuf_is_the_default_and_both_it_and_grpc_go_over_mutual_tls() {
    const GRPC_PATH: &str = "/opentelemetry.proto.collector.trace.v1.TraceService/Export";
    for (protocol, path, media_type) in [
        ("", "/v1/traces", "application/x-protobuf"),
        ("grpc", GRPC_PATH, "application/grpc"),
    ] {
        let received = Arc::<Mutex<Vec<(Uri, HeaderMap, Bytes)>>>::default();
        let into = received.clone();
        let receive =
            async move |uri, headers, body| into.lock().unwrap().push((uri, headers, body));
        let authority = Authority::new("collectors");
        let identity = authority.issue(&["stepdown"]);
        let (address, _receiver) =
            serve_mutual_tls(axum::Router::new().fallback(receive), &authority);
        let fixture = setup()
            .file("otlp-ca.crt", &authority.pem())
            .file("otlp.crt", &identity.cert)
            .file("otlp.key", &identity.key)
            .env("OTEL_EXPORTER_OTLP_ENDPOINT", &format!("https://{address}"))
            .env("OTEL_EXPORTER_OTLP_PROTOCOL", protocol)
            .env("OTEL_EXPORTER_OTLP_CERTIFICATE", "otlp-ca.crt")
            .env("OTEL_EXPORTER_OTLP_CLIENT_CERTIFICATE", "otlp.crt")
            .env("OTEL_EXPORTER_OTLP_CLIENT_KEY", "otlp.key")
            .env("OTEL_EXPORTER_OTLP_HEADERS", "X-Scope-OrgID=a%2541")
            // A variable that is empty counts as not set.
            .env("OTEL_EXPORTER_OTLP_TRACES_HEADERS", "")
            .env("OTEL_PROPAGATORS", "none")
            .env("OTEL_BSP_SCHEDULE_DELAY", "3600000")
            .start();
        fixture.deploy(&Workload::prepared("db", 2));

        fixture.scale("db", 1).succeeds();
        fixture.replica(0).process.stop();

        let (uri, headers, body) = received.lock().unwrap()[0].clone();
        assert_eq!(uri.path(), path);
        assert_eq!(
            [&headers["content-type"], &headers["x-scope-orgid"]],
            [media_type, "a%41"]
        );
        assert!(String::from_utf8_lossy(&body).contains("prepare pod"));
        assert!(
            !fixture.pod("db-1").calls()[0]
                .headers
                .contains_key("traceparent")
        );
    }
}

#[test]
fn a_collector_that_is_not_trusted_is_logged_with_the_cause() {
    let (address, _receiver) = serve_mutual_tls(axum::Router::new(), &Authority::new("strangers"));
    let fixture = setup()
        .file("otlp-ca.crt", &Authority::new("collectors").pem())
        .env("OTEL_EXPORTER_OTLP_ENDPOINT", &format!("https://{address}"))
        .env("OTEL_EXPORTER_OTLP_CERTIFICATE", "otlp-ca.crt")
        .env("OTEL_BSP_SCHEDULE_DELAY", "1")
        .start();
    fixture.deploy(&Workload::prepared("db", 2));

    fixture.scale("db", 1).succeeds();

    let failure = wait_for("the failure to be logged", || {
        fixture.logged(EXPORT_FAILED).pop()
    });
    assert!(
        failure.field("error").contains("certificate"),
        "{}",
        failure.raw
    );
}

#[test]
fn jaegers_variables_are_said_to_have_no_effect_and_no_trace_is_made() {
    let fixture = setup().env("JAEGER_AGENT_HOST", "localhost").start();
    fixture.deploy(&Workload::prepared("db", 2));

    fixture.scale("db", 1).succeeds();

    assert_eq!(
        fixture.logged("these environment variables have no effect")[0].field("variables"),
        "JAEGER_AGENT_HOST"
    );
    assert!(
        !fixture.pod("db-1").calls()[0]
            .headers
            .contains_key("traceparent")
    );
}

#[test]
fn a_failing_receiver_or_a_wrong_variable_stops_no_scale_down() {
    let (address, _receiver) = super::serve(axum::Router::new());
    let setup = setup().env("OTEL_EXPORTER_OTLP_ENDPOINT", &format!("http://{address}"));
    let fixture = setup.env("OTEL_BSP_SCHEDULE_DELAY", "1").start();
    fixture.deploy(&Workload::prepared("db", 3));

    fixture.scale("db", 2).succeeds();
    let failures = || fixture.logged(EXPORT_FAILED);
    wait_until("the failure to be logged", || !failures().is_empty());
    fixture.scale("db", 1).succeeds();
    assert_eq!(failures().len(), 1);

    let mut launch = fixture.launch();
    launch
        .env
        .push(("OTEL_EXPORTER_OTLP_PROTOCOL".into(), "thrift".into()));
    fixture.restart_replica_as(0, &launch);
    assert!(
        fixture.logged("tracing is off")[0]
            .field("error")
            .starts_with("OTEL_EXPORTER_OTLP_PROTOCOL must be")
    );
}
