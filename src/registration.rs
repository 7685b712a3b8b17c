//! Keeps the daemon registered as a service of its Consul agent, until a clean stop.
//! Nothing that goes wrong here stops a task.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::time::Duration;

use reqwest::{Method, StatusCode};
use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use crate::config::{ApiConfig, DefaultCheck, RegistrationConfig};
use crate::consul::{Client, Error, Request, Scope};
use crate::net::NetError;

/// How often the agent is asked whether it still knows the service.
const PERIOD: Duration = Duration::from_secs(5);
/// How long an agent that does not answer may delay the exit.
const FAREWELL: Duration = Duration::from_secs(4);
/// How many agents are asked to deregister the service.
const MAX_AGENTS: usize = 30;

pub struct Registration {
    stop: CancellationToken,
    renewer: AbortOnDropHandle<()>,
}

struct Service {
    client: Client,
    id: String,
    name: String,
    scope: Scope,
    definition: Value,
}

impl Registration {
    /// Registers in the background.
    pub fn start(config: &RegistrationConfig, api: &ApiConfig) -> Result<Self, NetError> {
        let service = Service {
            client: Client::new(&config.consul)?,
            id: config.id.clone(),
            name: config.name.clone(),
            scope: Scope { datacenter: None, namespace: config.namespace.clone() },
            definition: definition(config, api),
        };
        let stop = CancellationToken::new();
        let renewer = AbortOnDropHandle::new(tokio::spawn(service.keep(stop.clone())));
        Ok(Self { stop, renewer })
    }

    pub async fn end(self) {
        self.stop.cancel();
        if tokio::time::timeout(FAREWELL, self.renewer).await.is_err() {
            tracing::warn!("cannot deregister from Consul: the agent does not answer");
        }
    }
}

impl Service {
    async fn keep(self, stop: CancellationToken) {
        let id = self.id.as_str();
        let (mut has_registered, mut is_failing) = (false, false);
        // A request is never abandoned, or the agent could take it after the deregistration.
        while !stop.is_cancelled() {
            let outcome = if has_registered { self.renew().await } else { self.register().await };
            if let Err(error) = &outcome {
                if !is_failing {
                    tracing::warn!(id, %error, "cannot register with Consul; trying again");
                }
                self.client.reconnect();
            }
            is_failing = outcome.is_err();
            has_registered |= outcome.is_ok();
            stop.run_until_cancelled(tokio::time::sleep(PERIOD)).await;
        }
        if has_registered {
            match self.deregister().await {
                Ok(()) => tracing::info!(id, "deregistered from Consul"),
                Err(error) => tracing::warn!(id, %error, "cannot deregister from Consul"),
            }
        }
    }

    /// Asks first, so that a service that is in order, and its check, are left alone.
    async fn renew(&self) -> Result<(), Error> {
        let request = Request::get(format!("agent/service/{}", self.id)).within(&self.scope);
        match self.client.send(&request).await {
            Err(Error::Refused { status: StatusCode::NOT_FOUND, .. }) if self.is_listed().await => {
                Ok(())
            }
            Err(Error::Refused { status: StatusCode::NOT_FOUND, .. }) => self.register().await,
            other => other.map(drop),
        }
    }

    /// Whether some agent that is alive has the service. Behind a load balancer, that need not be
    /// the one that answers.
    async fn is_listed(&self) -> bool {
        let request = Request::get(format!("health/service/{}", self.name)).within(&self.scope);
        let entries = self.client.send(&request).await.and_then(|it| it.json::<Vec<Value>>());
        let is_alive =
            |check: &Value| check["CheckID"] == "serfHealth" && check["Status"] == "passing";
        entries.unwrap_or_default().iter().any(|entry| {
            entry["Service"]["ID"] == self.id
                && entry["Checks"].as_array().is_some_and(|it| it.iter().any(is_alive))
        })
    }

    /// A load balancer may take each new connection to another agent, until it is the right one.
    async fn deregister(&self) -> Result<(), Error> {
        let path = format!("agent/service/deregister/{}", self.id);
        for _ in 1..MAX_AGENTS {
            match self.put(path.clone(), json!({})).await {
                Err(Error::Refused { status: StatusCode::NOT_FOUND, .. }) => {
                    self.client.reconnect()
                }
                other => return other,
            }
        }
        self.put(path, json!({})).await
    }

    async fn register(&self) -> Result<(), Error> {
        self.put("agent/service/register".into(), self.definition.clone()).await?;
        tracing::info!(id = self.id, "registered with Consul");
        Ok(())
    }

    async fn put(&self, path: String, body: Value) -> Result<(), Error> {
        let request = Request::with_body(Method::PUT, path, body).within(&self.scope);
        self.client.send(&request).await.map(drop)
    }
}

/// Names, tag and notes are those of CTS, which dashboards and alerts select by.
fn definition(config: &RegistrationConfig, api: &ApiConfig) -> Value {
    let mut service =
        json!({ "ID": config.id, "Name": config.name, "Tags": ["cts"], "Port": api.port });
    if let (Some(name), Some(tags)) = (&config.cluster, service["Tags"].as_array_mut()) {
        tags.push(format!("cts-cluster:{name}").into());
    }
    let is_particular = !api.address.is_loopback() && !api.address.is_unspecified();
    let own_address = is_particular.then(|| api.address.to_string());
    if let Some(address) = config.address.clone().or(own_address) {
        service["Address"] = address.into();
    }
    if let Some(namespace) = &config.namespace {
        service["Namespace"] = namespace.as_str().into();
    }
    if let Some(mut check) = probe(&config.check, api) {
        check["CheckID"] = format!("{}-health", config.id).into();
        check["Name"] = "CTS Health Status".into();
        check["Notes"] = "Check created by Consul-Terraform-Sync".into();
        check["Interval"] = "10s".into();
        check["Timeout"] = "2s".into();
        check["Status"] = "critical".into();
        check["DeregisterCriticalServiceAfter"] = "30m".into();
        service["Checks"] = json!([check]);
    }
    service
}

/// The health check that the agent is to run on this daemon.
fn probe(check: &DefaultCheck, api: &ApiConfig) -> Option<Value> {
    let base = match (check, &api.tls) {
        (DefaultCheck::Off, _) => return None,
        (DefaultCheck::At(url), _) => url.clone(),
        // An agent's checks show no client certificate unless it is set up for that.
        (DefaultCheck::OfApi, Some(tls)) if tls.client_ca.is_some() => {
            return Some(json!({ "TCP": authority(api) }));
        }
        (DefaultCheck::OfApi, Some(_)) => format!("https://{}", authority(api)),
        (DefaultCheck::OfApi, None) => format!("http://{}", authority(api)),
    };
    Some(json!({ "HTTP": format!("{base}/v1/health"), "Method": "GET", "TLSSkipVerify": true }))
}

fn authority(api: &ApiConfig) -> String {
    if api.address.is_unspecified() || api.address == IpAddr::V4(Ipv4Addr::LOCALHOST) {
        format!("localhost:{}", api.port)
    } else {
        SocketAddr::new(api.address, api.port).to_string()
    }
}
