//! The admission routes.
//!
//! Every review takes the same way. [`envelope`] reads its [`body`], parses the [`review`], and asks a
//! [`Route`] for a [`verdict`], which it sends back. Each route has a file of its own, and those that
//! judge an update share [`scaling`].

mod adoption;
mod body;
mod client;
mod envelope;
mod guard_delete;
mod memory;
mod mutate_downscale;
mod no_downscale;
mod old_kruise;
mod owners;
mod pod_eviction;
mod prepare_downscale;
mod review;
mod scaling;
#[cfg(test)]
mod tests;
mod verdict;
mod zpdb_validation;

use std::{sync::Arc, time::Duration};

use axum::{Router, extract::Request, http::StatusCode, routing::any};

use self::{
    adoption::Adoption,
    envelope::Route,
    guard_delete::GuardDelete,
    memory::Pools,
    mutate_downscale::MutateDownscale,
    no_downscale::NoDownscale,
    old_kruise::OldKruise,
    pod_eviction::{Evictions, PodEviction},
    prepare_downscale::PrepareDownscale,
    zpdb_validation::ZpdbValidation,
};
use crate::{
    cluster::events::Recorder, disruption::scale_down::ScaleDowns, model::scope::Scope,
    telemetry::metrics::Metrics,
};

/// The server's settings and reporters, as the routes need them.
pub struct Context {
    pub metrics: Arc<Metrics>,
    pub events: Recorder,
    /// What we were asked to watch.
    pub scopes: Vec<Scope>,
    pub request_timeout: Duration,
    /// The field managers whose dry runs pass where they would be refused only for now.
    pub lenient_managers: Vec<String>,
}

pub fn router(context: Context, scale_downs: &Arc<ScaleDowns>) -> Router {
    let services = &scale_downs.services;
    let evictions = Arc::new(Evictions {
        services: services.clone(),
        metrics: context.metrics.clone(),
        events: context.events.clone(),
    });
    let no_downscale = NoDownscale {
        services: services.clone(),
    };
    let prepare_downscale = PrepareDownscale {
        scale_downs: scale_downs.clone(),
    };
    let mutate_downscale = MutateDownscale {
        scale_downs: scale_downs.clone(),
    };
    let adoption = Adoption {
        services: services.clone(),
    };
    let old_kruise = OldKruise {
        services: services.clone(),
    };
    let zpdb_validation = ZpdbValidation {
        cache: services.cache.clone(),
    };
    let shared = Arc::new((context, Pools::default()));
    Router::new()
        .merge(serve(no_downscale, &shared))
        .merge(serve(prepare_downscale, &shared))
        .merge(serve(mutate_downscale, &shared))
        .merge(serve(adoption, &shared))
        .merge(serve(old_kruise, &shared))
        .merge(serve(PodEviction(evictions.clone()), &shared))
        .merge(serve(GuardDelete(evictions), &shared))
        .merge(serve(zpdb_validation, &shared))
        .fallback(|| async { (StatusCode::NOT_FOUND, "there is no webhook at this path\n") })
}

fn serve<R: Route>(route: R, shared: &Arc<(Context, Pools)>) -> Router {
    let state = Arc::new((route, shared.clone()));
    let handler = move |request: Request| async move {
        let (route, shared) = &*state;
        let (context, pools) = &**shared;
        envelope::serve(route, context, pools, request).await
    };
    Router::new().route(&format!("/admission/{}", R::NAME), any(handler))
}
