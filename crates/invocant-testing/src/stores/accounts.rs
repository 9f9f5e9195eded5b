//! Accounts, and what a session has used.

use futures_util::FutureExt;
use futures_util::future::try_join_all;
use invocant_core::context::Metric;
use invocant_core::store::{
    Account, Accounts, AppendLog, Fork, HistoryStore, Reservation, Rewind, Session,
};
use invocant_core::{Budget, Metrics};

use super::check::{AWKWARD, Check, promise};
use super::entries::{exchange, info, messages, taken_back, user};

/// One request, whose tokens cost 3 each.
fn request(input: u64, output: u64) -> Metrics {
    Metrics::default()
        .with(Metric::LlmCalls, 1)
        .with(Metric::InputTokens, input)
        .with(Metric::OutputTokens, output)
        .with(Metric::Cost, 3 * (input + output))
}

/// Each figure has a count of its own, so that none can be taken for another.
fn of_every_kind() -> Metrics {
    let kinds = [
        Metric::CachedTokens,
        Metric::CacheWriteTokens,
        Metric::ReasoningTokens,
        Metric::EstimatedTokens,
        Metric::UnpricedCalls,
        Metric::ToolCalls,
        Metric::TasksCompleted,
        Metric::TasksFailed,
    ];
    kinds.into_iter().zip(2..).fold(request(20, 10), |all, (kind, count)| all.with(kind, count))
}

fn reservation(id: u64, accounts: &[(&str, Budget)], most: Metrics) -> Reservation {
    Reservation::new(id, accounts.iter().map(|(key, it)| (key.to_string(), *it)).collect(), most)
}

async fn read(accounts: &dyn Accounts, key: &str) -> Check<(Metrics, Metrics)> {
    let account = accounts.read_account(key).await?;
    Ok((account.spent(), account.reserved()))
}

pub(super) async fn reserves_and_settles(accounts: &dyn Accounts) -> Check {
    let (none, most, used) = (Metrics::default(), request(60, 40), of_every_kind());
    promise!("an unknown account has zeros", read(accounts, "user").await?, (none, none));
    let both = [("user", Budget::new().tokens(150)), ("company", Budget::new())];
    let (first, second) = (reservation(u64::MAX, &both, most), reservation(2, &both, most));
    promise!("a reservation that fits is made", accounts.reserve(&first).await?, true);
    accounts.renew(&first).await?;
    promise!("one that does not fit is refused", accounts.reserve(&second).await?, false);
    promise!("it is in all accounts or in none", read(accounts, "company").await?, (none, most));
    accounts.renew(&second).await?;
    accounts.settle(&second, used).await?;
    promise!("one that was refused is not settled", read(accounts, "user").await?, (none, most));

    accounts.settle(&first, used).await?;
    accounts.settle(&first, used).await?;
    accounts.renew(&first).await?;
    for (key, _) in both {
        promise!("a settlement counts once", read(accounts, key).await?, (used, none));
    }
    promise!("what was not used is free again", accounts.reserve(&second).await?, true);
    accounts.delete_account("user").await?;
    accounts.settle(&second, request(500, 500)).await?;
    promise!(
        "a deleted account stays empty",
        accounts.read_account("user").await?,
        Account::default()
    );
    let spent = used + request(500, 500);
    promise!("more than was reserved is charged", read(accounts, "company").await?, (spent, none));
    Ok(accounts.delete_account("company").await?)
}

pub(super) async fn keeps_to_each_limit(accounts: &dyn Accounts) -> Check {
    let budgets = [Budget::new().llm_calls(7), Budget::new().tokens(70), Budget::new().cost(210)];
    for (budget, round) in budgets.into_iter().zip(1..) {
        // Some name their accounts in the other order, and a store must not deadlock on that.
        let all = Vec::from_iter((0..40).map(|number| {
            let mut named = [("limited", budget), ("counted", Budget::new())];
            named.rotate_left(number as usize % 2);
            reservation(round * 100 + number, &named, request(6, 4))
        }));
        let made = try_join_all(all.iter().map(|one| accounts.reserve(one))).await?;
        promise!("as many are made at once as fit", made.iter().filter(|it| **it).count(), 7);
        try_join_all(all.iter().map(|one| accounts.settle(one, request(1, 1)))).await?;
        for key in ["limited", "counted"] {
            let (spent, reserved) = read(accounts, key).await?;
            promise!("no settlement is lost", (spent.cost(), reserved.llm_calls()), (42, 0));
            accounts.delete_account(key).await?;
        }
    }
    let huge = Metrics::default().with(Metric::Cost, u64::MAX);
    for id in [401, 402] {
        let one = reservation(id, &[("huge", Budget::new())], request(0, 0));
        accounts.reserve(&one).await?;
        accounts.settle(&one, huge).await?;
    }
    let one = reservation(403, &[("huge", Budget::new().cost(1 << 60))], request(1, 1));
    promise!("no sum wraps around", accounts.reserve(&one).await?, false);
    Ok(accounts.delete_account("huge").await?)
}

pub(super) async fn keeps_keys_apart(accounts: &dyn Accounts) -> Check {
    let long = "k".repeat(1000);
    let keys = || AWKWARD.into_iter().chain([long.as_str()]).zip(500..);
    for (key, id) in keys() {
        accounts.reserve(&reservation(id, &[(key, Budget::new())], request(id, 0))).await?;
    }
    for (key, id) in keys() {
        promise!("each key has its own account", read(accounts, key).await?.1, request(id, 0));
        accounts.delete_account(key).await?;
    }
    Ok(())
}

/// A call that is dropped can poll each future only once.
pub(super) async fn settles_for_a_dropped_call(accounts: &dyn Accounts) -> Check {
    let named = [("dropped", Budget::new())];
    for id in 600..620 {
        let one = reservation(id, &named, request(5, 5));
        accounts.reserve(&one).now_or_never().transpose()?;
        accounts.settle(&one, Metrics::default()).await?;
    }
    let last = reservation(620, &named, request(5, 5));
    accounts.reserve(&last).await?;
    promise!(
        "a settlement comes after its reservation",
        read(accounts, "dropped").await?.1,
        last.most()
    );
    accounts.settle(&last, request(1, 1)).now_or_never().transpose()?;
    while read(accounts, "dropped").await?.1 == last.most() {}
    promise!(
        "a dropped settlement takes effect",
        read(accounts, "dropped").await?.0,
        request(1, 1)
    );
    Ok(accounts.delete_account("dropped").await?)
}

pub(super) async fn adds_up_what_a_session_used(store: &dyn HistoryStore) -> Check {
    let (session, copy, used) = (Session::new("used"), Session::new("used/copy"), of_every_kind());
    let hold = store.hold(session).await?;
    let (call, edit) = (exchange("q", "a"), [taken_back(4), user("edited")]);
    hold.append_log(AppendLog::new(0, &call).with_used(used)).await?;
    hold.append_log(AppendLog::new(4, &call)).await?;
    drop(hold.append_log(AppendLog::new(99, &call).with_used(used)).await);
    promise!("a session has what its appends used", info(store, "used").await?.metrics(), used);
    hold.append_log(AppendLog::new(8, &edit).with_used(used)).await?;
    hold.release().await;
    promise!("an edit does not lower it", info(store, "used").await?.metrics(), used + used);

    store.fork(Fork::new(session, copy)).await?;
    promise!(
        "a fork starts from zero",
        info(store, copy.id()).await?.metrics(),
        Metrics::default()
    );
    let first = messages(store, "used").await?.first().map_or(0, |first| first.id());
    store.rewind(Rewind::new(session, first)).await?;
    promise!("a rewind does not lower it", info(store, "used").await?.metrics(), used + used);
    Ok(())
}
