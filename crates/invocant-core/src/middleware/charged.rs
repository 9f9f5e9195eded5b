//! An attempt in a call that is under accounts.

use invocant_context::time::within;

use super::carry_over::CarryOver;
use super::gate::{Attempt, Pass};
use super::{attempt, billing};
use crate::accounts::{Bound, Tab};
use crate::error::ModelError;
use crate::message::Reply;
use crate::reporter::Reporter;

/// Reserves an attempt that has passed its gates, and sends it with the limit that there is room for.
pub(super) async fn send(
    tab: &Tab,
    attempt: Attempt<'_>,
    passes: Vec<Pass<'_>>,
    reporter: &Reporter,
    carry_over: &CarryOver,
) -> Result<Reply, ModelError> {
    let Attempt { request, model, context } = attempt;
    let accounts = tab.accounts_for(context).await;
    if accounts.is_empty() {
        return attempt::send(&attempt, passes, None, reporter, carry_over).await;
    }
    let limits_cost = accounts.iter().any(|(_, budget)| budget.max_cost().is_some());
    let limits_output = limits_cost || accounts.iter().any(|(_, it)| it.max_tokens().is_some());
    let bound = Bound::of(&request, model, billing::price(attempt, limits_cost)?, context);
    let reserved = tab.reserve(&accounts, &bound, context).await?;

    let settings = request.settings.clone().with_max_output_tokens(reserved.output);
    let request = if limits_output { request.with_settings(&settings) } else { request };
    let attempt = Attempt { request, ..attempt };
    let sending = attempt::send(&attempt, passes, Some(&reserved), reporter, carry_over);
    within(reserved.keep(context), sending).await.expect("keeping a reservation has no end")
}
