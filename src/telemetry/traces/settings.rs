//! Reads the tracing settings from OpenTelemetry's standard environment variables. A variable is
//! consumed as it is read, so that those left over can be reported as having no effect.
//!
//! The SDK reads some of these too, but passes over a wrong value in silence: a misspelt sampler
//! would export every trace. It does not read the certificates or the switches, and does not decode
//! the resource's attributes.

use std::{collections::BTreeMap, path::PathBuf, time::Duration};

use http::{HeaderMap, HeaderName, HeaderValue, Uri};
use opentelemetry_otlp::Protocol;
use opentelemetry_sdk::trace::Sampler;
use percent_encoding::percent_decode_str;

/// A variable's name, and the rule that its value breaks. The value is not repeated, as it may be a
/// secret.
#[derive(Debug, thiserror::Error)]
#[error("{0} must be {1}")]
pub struct Invalid(String, &'static str);

/// The tracing variables that have not been read yet.
pub struct Variables(BTreeMap<String, String>);

impl Variables {
    pub fn new(all: impl IntoIterator<Item = (String, String)>) -> Self {
        let is_set = |(name, value): &(String, String)| {
            (name.starts_with("OTEL_") || name.starts_with("JAEGER_")) && !value.trim().is_empty()
        };
        let mut set: BTreeMap<_, _> = all.into_iter().filter(is_set).collect();
        // Kubernetes sets variables for each Service, and a Service may well be named
        // otel-collector or jaeger-agent. Those variables are not settings.
        let services: Vec<_> = set
            .keys()
            .filter_map(|name| name.strip_suffix("_SERVICE_HOST"))
            .map(str::to_owned)
            .collect();
        let prefixes = services.iter().flat_map(|name| {
            ["SERVICE_HOST", "SERVICE_PORT", "PORT"].map(|end| format!("{name}_{end}"))
        });
        for prefix in prefixes {
            set.retain(|name, _| !name.starts_with(&prefix));
        }
        Self(set)
    }

    /// Returns the names of the variables that nothing has read.
    pub fn unread(self) -> Vec<String> {
        self.0.into_keys().collect()
    }

    fn text(&mut self, name: &str) -> Option<String> {
        self.0.remove(name).map(|value| value.trim().to_owned())
    }

    /// Consumes and parses a variable. `rule` says what it must be, for the error.
    fn parse<T>(
        &mut self,
        name: &str,
        rule: &'static str,
        parse: impl Fn(&str) -> Option<T>,
    ) -> Result<Option<T>, Invalid> {
        self.text(name)
            .map(|text| parse(&text).ok_or_else(|| Invalid(name.to_owned(), rule)))
            .transpose()
    }

    /// Returns the variable that holds an exporter's setting: the one for traces if that is set,
    /// and otherwise the general one.
    fn otlp(&self, setting: &str) -> String {
        let own = format!("OTEL_EXPORTER_OTLP_TRACES_{setting}");
        if self.0.contains_key(&own) {
            own
        } else {
            format!("OTEL_EXPORTER_OTLP_{setting}")
        }
    }
}

/// Where and how spans are exported.
pub struct Settings {
    pub endpoint: Uri,
    pub(super) protocol: Protocol,
    pub authorities: Option<PathBuf>,
    /// A client certificate and its key.
    pub identity: Option<(PathBuf, PathBuf)>,
    pub(super) headers: HeaderMap,
    pub(super) timeout: Duration,
    /// How long to wait for more spans before a batch is sent.
    pub(super) delay: Duration,
    /// The attributes that describe this process, such as `service.name`.
    pub(super) resource: BTreeMap<String, String>,
    pub(super) sampler: Sampler,
    /// Whether `traceparent` headers are read and sent.
    pub(super) propagates: bool,
}

impl Settings {
    /// Reads the settings, or returns `None` if the environment does not ask for tracing.
    pub fn read(env: &mut Variables) -> Result<Option<Self>, Invalid> {
        const PAIRS: &str = "like a=1,b=2";
        const MILLIS: &str = "a number of milliseconds above 0";
        let disabled = env
            .text("OTEL_SDK_DISABLED")
            .is_some_and(|text| text.eq_ignore_ascii_case("true"));
        let exports = env.parse("OTEL_TRACES_EXPORTER", "otlp or none", |text| {
            includes(text, "otlp")
        })?;
        let name = env.otlp("ENDPOINT");
        // Unless an exporter is named, setting an endpoint is what turns tracing on.
        if disabled || !exports.unwrap_or(env.0.contains_key(&name)) {
            return Ok(None);
        }
        let protocol = env.parse(
            &env.otlp("PROTOCOL"),
            "http/protobuf, http/json or grpc",
            protocol,
        )?;
        let protocol = protocol.unwrap_or(Protocol::HttpBinary);
        let is_grpc = protocol == Protocol::Grpc;
        let is_base = name == "OTEL_EXPORTER_OTLP_ENDPOINT" && !is_grpc;
        let endpoint = env.parse(&name, "a URL such as http://collector:4318", |text| {
            url(text, is_base)
        })?;
        let endpoint = endpoint.unwrap_or(Uri::from_static(if is_grpc {
            "http://localhost:4317"
        } else {
            "http://localhost:4318/v1/traces"
        }));

        let mut resource = env
            .parse("OTEL_RESOURCE_ATTRIBUTES", PAIRS, pairs)?
            .unwrap_or_default();
        let service = env
            .text("OTEL_SERVICE_NAME")
            .or_else(|| resource.remove("service.name"));
        let service = service.or_else(|| env.text("JAEGER_SERVICE_NAME"));
        resource.insert(
            "service.name".into(),
            service.unwrap_or_else(|| "stepdown".into()),
        );
        resource
            .entry("service.version".into())
            .or_insert_with(|| env!("CARGO_PKG_VERSION").into());
        let mut file = |setting| env.text(&env.otlp(setting)).map(PathBuf::from);
        let authorities = file("CERTIFICATE");
        let identity = file("CLIENT_CERTIFICATE").zip(file("CLIENT_KEY"));
        let headers = env.parse(&env.otlp("HEADERS"), PAIRS, headers)?;
        let timeout = env.parse(&env.otlp("TIMEOUT"), MILLIS, millis)?;
        let delay = env.parse("OTEL_BSP_SCHEDULE_DELAY", MILLIS, millis)?;
        let sampler = sampler(env)?;
        let propagates = env.parse(
            "OTEL_PROPAGATORS",
            "none, or a list with tracecontext",
            |text| includes(text, "tracecontext"),
        )?;
        Ok(Some(Self {
            endpoint,
            protocol,
            authorities,
            identity,
            headers: headers.unwrap_or_default(),
            timeout: timeout.unwrap_or(Duration::from_secs(10)),
            delay: delay.unwrap_or(Duration::from_secs(5)),
            resource,
            sampler,
            propagates: propagates.unwrap_or(true),
        }))
    }

    pub fn is_https(&self) -> bool {
        self.endpoint.scheme_str() == Some("https")
    }
}

/// Whether a list names `ours` rather than `none`. The result is `None` if the list names only
/// things that we do not support.
fn includes(list: &str, ours: &str) -> Option<bool> {
    let has = |wanted: &str| {
        list.split(',')
            .any(|item| item.trim().eq_ignore_ascii_case(wanted))
    };
    if has(ours) {
        Some(true)
    } else if has("none") {
        Some(false)
    } else {
        None
    }
}

fn protocol(text: &str) -> Option<Protocol> {
    match text {
        "http/protobuf" => Some(Protocol::HttpBinary),
        "http/json" => Some(Protocol::HttpJson),
        "grpc" => Some(Protocol::Grpc),
        _ => None,
    }
}

/// Parses the collector's URL. A base URL gets the standard path for traces appended.
fn url(text: &str, is_base: bool) -> Option<Uri> {
    let text = if is_base {
        format!("{}/v1/traces", text.trim_end_matches('/'))
    } else {
        text.to_owned()
    };
    let url: Uri = text.parse().ok()?;
    let is_http = matches!(url.scheme_str()?, "http" | "https");
    let has_credentials = url.authority()?.as_str().contains('@');
    (is_http && !has_credentials).then_some(url)
}

/// Parses a list such as `a=1,b=2`, whose keys and values are percent-encoded.
fn pairs(text: &str) -> Option<BTreeMap<String, String>> {
    let decode = |text: &str| {
        let decoded = percent_decode_str(text.trim()).decode_utf8().ok()?;
        Some(decoded.into_owned())
    };
    let pair = |item: &str| {
        item.split_once('=')
            .and_then(|(key, value)| decode(key).zip(decode(value)))
    };
    text.split(',')
        .filter(|item| !item.trim().is_empty())
        .map(pair)
        .collect()
}

fn headers(text: &str) -> Option<HeaderMap> {
    let header = |(name, value)| {
        HeaderName::try_from(name)
            .ok()
            .zip(HeaderValue::try_from(value).ok())
    };
    pairs(text)?.into_iter().map(header).collect()
}

fn millis(text: &str) -> Option<Duration> {
    text.parse::<u32>()
        .ok()
        .filter(|millis| *millis > 0)
        .map(|millis| Duration::from_millis(millis.into()))
}

fn sampler(env: &mut Variables) -> Result<Sampler, Invalid> {
    const NAME: &str = "OTEL_TRACES_SAMPLER";
    let name = env
        .text(NAME)
        .unwrap_or_else(|| "parentbased_always_on".into())
        .to_ascii_lowercase();
    let share = |text: &str| {
        text.parse()
            .ok()
            .filter(|ratio| (0.0..=1.0).contains(ratio))
    };
    let root = match name.strip_prefix("parentbased_").unwrap_or(&name) {
        "always_on" => Sampler::AlwaysOn,
        "always_off" => Sampler::AlwaysOff,
        "traceidratio" => {
            let ratio = env.parse("OTEL_TRACES_SAMPLER_ARG", "from 0 to 1", share)?;
            Sampler::TraceIdRatioBased(ratio.unwrap_or(1.0))
        }
        _ => {
            return Err(Invalid(
                NAME.into(),
                "always_on, always_off or traceidratio, or one of them after parentbased_",
            ));
        }
    };
    Ok(if name.starts_with("parentbased_") {
        Sampler::ParentBased(Box::new(root))
    } else {
        root
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(line: &str) -> (Result<Option<Settings>, Invalid>, Vec<String>) {
        let pairs = line
            .split_whitespace()
            .map(|pair| pair.split_once('=').unwrap());
        let mut env =
            Variables::new(pairs.map(|(name, value)| (name.to_owned(), value.to_owned())));
        (Settings::read(&mut env), env.unread())
    }

    #[test]
    fn an_endpoint_or_an_exporter_turns_tracing_on() {
        for (line, endpoint) in [
            (
                "OTEL_EXPORTER_OTLP_ENDPOINT= JAEGER_ENDPOINT=http://a",
                None,
            ),
            (
                "OTEL_EXPORTER_OTLP_ENDPOINT=http://a OTEL_SDK_DISABLED=TRUE",
                None,
            ),
            (
                "OTEL_EXPORTER_OTLP_ENDPOINT=http://a OTEL_TRACES_EXPORTER=none",
                None,
            ),
            (
                "OTEL_TRACES_EXPORTER=otlp",
                Some("http://localhost:4318/v1/traces"),
            ),
            (
                "OTEL_TRACES_EXPORTER=otlp OTEL_EXPORTER_OTLP_PROTOCOL=grpc",
                Some("http://localhost:4317/"),
            ),
            (
                "OTEL_EXPORTER_OTLP_ENDPOINT=http://a:1 OTEL_EXPORTER_OTLP_PROTOCOL=grpc",
                Some("http://a:1/"),
            ),
            (
                "OTEL_EXPORTER_OTLP_ENDPOINT=https://a/otlp/",
                Some("https://a/otlp/v1/traces"),
            ),
            (
                "OTEL_EXPORTER_OTLP_ENDPOINT=http://a \
                 OTEL_EXPORTER_OTLP_TRACES_ENDPOINT=http://b/c",
                Some("http://b/c"),
            ),
        ] {
            let settings = read(line).0.unwrap();
            let found = settings.map(|settings| settings.endpoint.to_string());
            assert_eq!(found.as_deref(), endpoint, "{line}");
        }
    }

    #[test]
    fn what_is_not_read_is_listed_apart_from_the_variables_of_services() {
        let (_, unread) = read(
            "PATH=/bin OTEL_TRACES_EXPORTER=otlp JAEGER_SERVICE_NAME=a JAEGER_AGENT_HOST=b \
             OTEL_LOG_LEVEL=debug JAEGER_AGENT_SERVICE_HOST=c JAEGER_AGENT_SERVICE_PORT=1 \
             JAEGER_AGENT_PORT_1_UDP=d",
        );
        assert_eq!(unread, ["JAEGER_AGENT_HOST", "OTEL_LOG_LEVEL"]);
    }

    #[test]
    fn an_unusable_value_names_its_variable_and_is_not_repeated() {
        for wrong in [
            "OTEL_EXPORTER_OTLP_ENDPOINT=collector:4318",
            "OTEL_EXPORTER_OTLP_ENDPOINT=http://me:secret@a",
            "OTEL_EXPORTER_OTLP_TRACES_PROTOCOL=thrift",
            "OTEL_EXPORTER_OTLP_HEADERS=a=secret%0A",
            "OTEL_EXPORTER_OTLP_TIMEOUT=10s",
            "OTEL_TRACES_SAMPLER=jaeger_remote",
            "OTEL_TRACES_SAMPLER_ARG=NaN OTEL_TRACES_SAMPLER=traceidratio",
            "OTEL_PROPAGATORS=b3",
        ] {
            let error = read(&format!("OTEL_TRACES_EXPORTER=otlp {wrong}"))
                .0
                .err()
                .unwrap()
                .to_string();
            assert!(
                error.starts_with(wrong.split('=').next().unwrap()) && !error.contains("secret"),
                "{error}"
            );
        }
    }
}
