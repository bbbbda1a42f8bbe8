//! One pass of a group's rollout: plan, reserve, and only then delete.

use futures::{StreamExt, stream};

use super::knows_budgets;
use crate::{
    cluster::client,
    downscale::Parts,
    model::ledger::Ledger,
    policy::{
        refusal::Refusal,
        rollout::{self, Plan},
    },
};

const DELETIONS_AT_ONCE: usize = 16;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Refused(#[from] Refusal),
    #[error("the pod {0} cannot be deleted: {1}")]
    Delete(String, client::Error),
    #[error("the status of {0} cannot be updated: {1}")]
    Finish(String, client::Error),
}

/// Returns the plan, which says whether the group is rolling, and what went wrong in carrying it out.
pub async fn pass(parts: &Parts, namespace: &str, group: &str) -> (Plan, Result<(), Error>) {
    let journal = match parts.journals.of(namespace) {
        Ok(journal) => journal,
        Err(error) => return (Plan::default(), Err(Refusal::from(error).into())),
    };
    let (cache, grace, names) =
        (parts.cache.clone(), parts.journals.timing.grace, (namespace.to_owned(), group.to_owned()));
    let decide = move |ledger: &mut Ledger, now: &_| {
        cache.read(&names.0, |index| rollout::plan(index, ledger, &names.1, grace, now))
    };
    // Most passes delete nothing, and need not queue for the ledger's writer.
    let view = journal.view();
    let mut plan = decide(&mut Ledger::clone(&view.ledger), &view.now(&parts.process));
    let result = async {
        parts.cache.trust(namespace)?;
        if !std::mem::take(&mut plan.delete).is_empty() {
            knows_budgets(parts, namespace)?;
            plan = journal.edit(decide).await.map_err(Refusal::from)?;
        }
        carry_out(parts, namespace, &plan).await
    };
    let result = result.await;
    (plan, result)
}

async fn carry_out(parts: &Parts, namespace: &str, plan: &Plan) -> Result<(), Error> {
    let deletions = stream::iter(plan.delete.clone()).map(|pod| async move {
        match parts.api.delete_pod(namespace, &pod).await {
            Ok(()) => tracing::info!(namespace, pod = pod.name, "outdated pod deleted"),
            // It has been replaced already.
            Err(error) if error.is_conflict() => {}
            Err(error) => return Err(Error::Delete(pod.name.clone(), error)),
        }
        Ok(())
    });
    let results: Vec<_> = deletions.buffer_unordered(DELETIONS_AT_ONCE).collect().await;
    results.into_iter().collect::<Result<(), _>>()?;
    for set in &plan.finish {
        match parts.api.finish_rollout(set).await {
            Err(error) if !error.is_conflict() => return Err(Error::Finish(set.key.name.clone(), error)),
            _ => {}
        }
    }
    Ok(())
}
