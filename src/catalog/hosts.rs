//! Serves a query's answer together with what its instances' host names resolve to on this machine.
//!
//! A new name is looked up before the answer is given. Known names are looked up again in the
//! background, so a slow name server does not delay the catalog's changes.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::time::Duration;

use dns_lookup::{AddrInfoHints, getaddrinfo};
use futures_util::future::BoxFuture;
use futures_util::{FutureExt, StreamExt, stream};
use tokio::time::{sleep, timeout};

use super::publisher::{Publisher, ReadFailure};
use super::{Observation, Watch};
use crate::files::blocking;
use crate::task::{Data, Hosts, Snapshot};

const RECHECK: Duration = Duration::from_secs(10);
/// A name that has no answer by then does not resolve.
const TIMEOUT: Duration = Duration::from_secs(10);
const PARALLEL_LOOKUPS: usize = 64;

pub async fn serve(mut catalog: Watch, mut publisher: Publisher) {
    let (mut hosts, mut recheck) = (Hosts::new(), None::<BoxFuture<Hosts>>);
    loop {
        let read = publisher.begin();
        let mut refreshed = Ok(());
        if read.is_refresh() {
            refreshed = catalog.try_refresh().await;
            (hosts, recheck) = (Hosts::new(), None);
        }
        let Observation { snapshot, stale } = catalog.current();
        let names = snapshot.as_deref().map(host_names).unwrap_or_default();
        hosts.retain(|name, _| names.contains(name));
        let new = names.iter().filter(|name| !hosts.contains_key(*name)).cloned().collect();
        hosts.extend(look_up(new, address).await);

        let failure = ReadFailure::of_parts(refreshed, stale.as_ref());
        if snapshot.is_some() || failure.is_some() {
            let snapshot = snapshot.map(|it| Snapshot::clone(&it).with_hosts(hosts.clone()));
            publisher.report(read, snapshot, failure);
        }
        let is_due = !names.is_empty();
        let round = recheck
            .get_or_insert_with(|| sleep(RECHECK).then(|()| look_up(names, address)).boxed());
        tokio::select! {
            () = publisher.refresh_wanted() => {}
            () = catalog.changed() => {}
            found = round, if is_due => {
                hosts.extend(found);
                recheck = None;
            }
        }
    }
}

/// The host names of the instances that tasks take. A failing instance costs no look-up.
fn host_names(snapshot: &Snapshot) -> BTreeSet<String> {
    let Data::Services(instances) = snapshot.data() else { return BTreeSet::new() };
    let taken = instances.values().filter(|one| snapshot.selects(one));
    taken.map(|one| &one.address).filter(|it| is_host_name(it)).cloned().collect()
}

/// Whether `modules/shared/instances.tf` takes the address for a host name.
fn is_host_name(address: &str) -> bool {
    let name = unbracketed(address);
    let name = name.strip_suffix('.').unwrap_or(name);
    let is_label = |label: &str| {
        label.starts_with(|c| c != '-')
            && label.chars().all(|c| c.is_ascii_alphanumeric() || matches!(c, '_' | '-'))
    };
    let last = name.rsplit('.').next().unwrap_or_default();
    last.starts_with(|c: char| c.is_ascii_alphabetic()) && name.split('.').all(is_label)
}

fn unbracketed(address: &str) -> &str {
    address.trim_matches(['[', ']'])
}

async fn look_up<F: Future<Output = Option<IpAddr>>>(
    names: BTreeSet<String>,
    resolve: fn(String) -> F,
) -> Hosts {
    let one = move |name: String| async move {
        let address = timeout(TIMEOUT, resolve(name.clone())).await;
        (name, address.ok().flatten())
    };
    stream::iter(names).map(one).buffer_unordered(PARALLEL_LOOKUPS).collect().await
}

/// The name's lowest address, so that the order of a name server's answer makes no change.
async fn address(name: String) -> Option<IpAddr> {
    blocking(move || {
        // As nginx asks: only for the kinds of address that this machine has itself.
        let hints = AddrInfoHints { flags: libc::AI_ADDRCONFIG, ..AddrInfoHints::default() };
        let found = getaddrinfo(Some(unbracketed(&name)), None, Some(hints)).ok()?;
        found.flatten().map(|one| one.sockaddr.ip()).min()
    })
    .await
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn names_that_get_no_answer_take_no_time_from_the_others() {
        let silent = (0..3 * PARALLEL_LOOKUPS).map(|number| format!("a{number}"));
        let resolve = |name: String| async move {
            sleep(if name == "good" { TIMEOUT / 2 } else { 2 * TIMEOUT }).await;
            Some(IpAddr::from([127, 0, 0, 1]))
        };
        let hosts = look_up(silent.chain(["good".to_owned()]).collect(), resolve).await;
        let resolved = hosts.iter().filter(|(_, address)| address.is_some());
        assert_eq!(Vec::from_iter(resolved.map(|(name, _)| name)), ["good"]);
    }

    #[test]
    fn only_what_the_module_takes_for_a_name_is_looked_up() {
        for name in ["localhost", "Web-1.example.", "_a.1.b"] {
            assert!(is_host_name(name), "{name}");
        }
        for other in ["", "192.0.2.1", "192.0.2", "[::1]", "fe80::a", "a..b", "-a.b", "a b"] {
            assert!(!is_host_name(other), "{other}");
        }
    }
}
