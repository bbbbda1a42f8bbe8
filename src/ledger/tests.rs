use std::time::Duration;

use futures::future::join_all;
use tokio::{
    sync::oneshot,
    time::{sleep, timeout},
};

use super::*;
use crate::{
    cluster::client,
    model::{
        Timestamp,
        ledger::{Ledger, LedgerCopy, Now},
    },
    testing::fixtures,
};

const WRITE: Duration = Duration::from_secs(1);

/// A store that takes a second to write, and that the test can reach behind the writer's back.
#[derive(Clone, Default)]
struct Slow(Arc<Memory>);

#[async_trait::async_trait]
impl Store for Slow {
    fn place(&self) -> String {
        self.0.place()
    }

    async fn load(&self) -> Result<Option<Stored>, client::Error> {
        self.0.load().await
    }

    async fn save(
        &self,
        base: Option<&Revision>,
        ledger: &Ledger,
    ) -> Result<Revision, client::Error> {
        sleep(WRITE).await;
        if base.is_none() && self.0.load().await?.is_some() {
            return Err(client::Error::Status {
                code: 409,
                message: "it exists already".into(),
            });
        }
        self.0.save(base, ledger).await
    }

    async fn delete(&self, revision: &Revision) -> Result<(), client::Error> {
        self.0.delete(revision).await
    }
}

struct Stores {
    root: Slow,
    group: Slow,
    handle: Arc<LedgerHandle>,
}

impl Stores {
    fn new() -> Self {
        let process = Process::new(Timestamp::now);
        let cache = Arc::new(Cache::new(process.clone()));
        let ledgers = Ledgers::new(process, cache, Timing::new(40 * WRITE, 5 * WRITE));
        let stores = [Slow::default(), Slow::default()];
        let [root, group] = stores.clone();
        ledgers.keep_in(move |_, name| Box::new(stores[usize::from(!name.is_root())].clone()));
        Self {
            root,
            group,
            handle: ledgers.of("ns", &LedgerName::of_group("db")).unwrap(),
        }
    }
}

async fn stored(store: &Slow) -> Option<Ledger> {
    store
        .load()
        .await
        .unwrap()
        .map(|stored| stored.ledger.unwrap())
}

fn stamp(set: u32) -> impl FnMut(&mut Ledger, &Now) -> u32 {
    move |ledger, now| {
        let key = fixtures::set(&format!("db{set}"), 1).key;
        ledger.update(&key, |record| record.last_downscale = Some(now.wall));
        set
    }
}

#[tokio::test(start_paused = true)]
async fn edits_that_arrive_during_a_write_share_the_next_and_each_gets_its_own_result() {
    let Stores { group, handle, .. } = &Stores::new();
    handle.edit(|_, _| ()).await.unwrap();
    let edit = |set| async move {
        sleep(WRITE / 100 * set).await;
        assert_eq!(handle.edit(stamp(set)).await, Ok(set));
    };
    join_all((0..50).map(edit)).await;
    let ledger = stored(group).await.unwrap();
    assert_eq!((ledger.sequence, ledger.sets.len()), (2, 50));
}

#[tokio::test(start_paused = true)]
async fn a_first_write_builds_on_a_ledger_that_no_watch_has_shown_yet() {
    let Stores { group, handle, .. } = &Stores::new();
    let mut unseen = Ledger::clone(&LedgerCopy::empty(&LedgerName::of_group("db")).ledger);
    unseen.update(&fixtures::set("other", 1).key, |record| {
        record.last_downscale = Some(Timestamp::now());
    });
    group.save(None, &unseen).await.unwrap();

    assert_eq!(handle.edit(stamp(1)).await, Ok(1));

    assert_eq!(stored(group).await.unwrap().sets.len(), 2);
}

#[tokio::test(start_paused = true)]
async fn what_follows_a_write_is_done_although_its_caller_has_gone() {
    let handle = Stores::new().handle;
    handle.edit(|_, _| ()).await.unwrap();
    let (sender, told) = oneshot::channel();
    let edit = handle.edit_then(stamp(7), move |set| sender.send(*set).unwrap());
    assert!(timeout(WRITE / 2, edit).await.is_err());
    assert_eq!(told.await, Ok(7));
}

#[tokio::test(start_paused = true)]
async fn an_edit_that_panics_fails_and_the_writer_goes_on() {
    let Stores { group, handle, .. } = Stores::new();
    let panics = handle.edit(|ledger, now| assert_eq!(stamp(1)(ledger, now), 0));
    assert!(matches!(panics.await, Err(Refusal::LedgerUnavailable(_))));
    assert_eq!(handle.edit(stamp(2)).await, Ok(2));
    assert_eq!(stored(&group).await.unwrap().sets.len(), 1);
}

#[tokio::test(start_paused = true)]
async fn the_root_is_migrated_before_a_groups_ledger_is_written() {
    let Stores {
        root,
        group,
        handle,
    } = Stores::new();
    root.save(
        None,
        &Ledger::decode(r#"{"version":1,"sequence":7}"#).unwrap(),
    )
    .await
    .unwrap();
    let look_between_the_writes = async {
        // The first write tries to create the root and conflicts, and the second migrates it.
        sleep(WRITE * 5 / 2).await;
        (stored(&root).await.unwrap().version, stored(&group).await)
    };
    assert_eq!(
        tokio::join!(handle.edit(stamp(1)), look_between_the_writes),
        (Ok(1), (2, None))
    );
}

#[tokio::test(start_paused = true)]
async fn a_ledger_that_vanishes_is_rebuilt_unless_it_had_been_closed() {
    for closed in [false, true] {
        let Stores { group, handle, .. } = Stores::new();
        handle.edit(stamp(1)).await.unwrap();
        let empty = handle.edit(move |ledger, _| {
            ledger.sets.clear();
            ledger.closed = closed;
        });
        empty.await.unwrap();
        // Only a closed ledger is deleted when asked. The other is lost.
        handle.delete_if_closed();
        sleep(WRITE).await;
        assert_eq!(stored(&group).await.is_none(), closed);
        group.delete(&Revision::default()).await.unwrap();
        handle.refresh();
        handle.edit(stamp(2)).await.unwrap();
        assert_eq!(stored(&group).await.unwrap().recovered.is_none(), closed);
    }
}
