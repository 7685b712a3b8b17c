//! From a kubeconfig, or a pod's service account, to a client that signs its requests.
//!
//! `kube` finds the credentials, and tfsync's own HTTP client carries them, so that certificates and
//! proxies are judged as for every other server. No error here quotes a file or a plugin's output.

use std::env;
use std::error::Error;
use std::path::PathBuf;

use hyper::Request;
use hyper::header::{AUTHORIZATION, HeaderValue};
use kube::Config;
use kube::client::{AuthError, ConfigExt};
use kube::config::{ExecInteractiveMode, Kubeconfig, KubeconfigError};
use reqwest::{Body, Response};
use tower::util::BoxCloneSyncService;
use tower::{BoxError, ServiceBuilder, ServiceExt};

use crate::config::KubernetesConfig;
use crate::net;

pub struct KubeClient {
    service: BoxCloneSyncService<Request<Body>, hyper::Response<Body>, BoxError>,
    /// Read for each request, since the kubelet replaces the token.
    token_file: Option<PathBuf>,
    /// The host and port, for messages.
    pub server: String,
}

impl KubeClient {
    /// Blocks: it reads files, and may run a credential plugin.
    pub fn load(settings: &KubernetesConfig) -> Result<Self, String> {
        let (mut config, proxy) = find(settings)?;
        let token_file = config.auth_info.token_file.take().map(PathBuf::from);
        if token_file.is_some() {
            config.auth_info.token = None;
        }
        if let Some(plugin) = &mut config.auth_info.exec {
            plugin.interactive_mode = Some(ExecInteractiveMode::Never);
        }
        let http = transport(&mut config, proxy.as_deref()).map_err(|error| explain(&*error))?;
        let service = ServiceBuilder::new()
            .layer(config.base_uri_layer())
            .option_layer(config.auth_layer().map_err(|error| explain(&error))?)
            .layer(config.extra_headers_layer().map_err(|error| explain(&error))?)
            .service_fn(move |request: Request<Body>| {
                let http = http.clone();
                async move { Ok::<_, BoxError>(http.execute(request.try_into()?).await?.into()) }
            });
        let url = &config.cluster_url;
        let port = url.port().map(|port| format!(":{port}")).unwrap_or_default();
        let server = format!("{}{port}", url.host().unwrap_or_default());
        Ok(Self { service: BoxCloneSyncService::new(service), token_file, server })
    }

    pub async fn get(&self, target: &str) -> Result<Response, String> {
        let mut request = Request::get(target);
        if let Some(path) = &self.token_file {
            let token = net::read_text(path).map_err(|error| error.to_string())?;
            let mut header = HeaderValue::try_from(format!("Bearer {}", token.trim()))
                .map_err(|_| format!("{} does not hold a token", path.display()))?;
            header.set_sensitive(true);
            request = request.header(AUTHORIZATION, header);
        }
        let request = request.body(Body::default()).map_err(|error| error.to_string())?;
        let response = self.service.clone().oneshot(request).await;
        response.map(Response::from).map_err(|error| explain(&*error))
    }
}

/// Returns the client's configuration and the kubeconfig's `proxy-url`. An unusable kubeconfig is
/// an error, since the next place to look may name another cluster.
fn find(settings: &KubernetesConfig) -> Result<(Config, Option<String>), String> {
    let at_home = env::home_dir().map(|home| home.join(".kube/config")).filter(|it| it.exists());
    let kubeconfig = match &settings.kubeconfig {
        Some(path) => Kubeconfig::read_from(path).map(Some),
        None => Kubeconfig::from_env().and_then(|found| match found {
            Some(found) => Ok(Some(found)),
            None => at_home.map(Kubeconfig::read_from).transpose(),
        }),
    };
    let Some(mut kubeconfig) = kubeconfig.map_err(unusable)? else {
        if let Some(context) = &settings.context {
            return Err(format!("no kubeconfig holds the context {context:?}: set `kubeconfig`"));
        }
        return Config::incluster().map(|config| (config, None)).map_err(|error| {
            format!(
                "found no kubeconfig, and no pod's service account ({error}): \
                 set `kubeconfig` or KUBECONFIG"
            )
        });
    };
    kubeconfig.current_context = settings.context.clone().or(kubeconfig.current_context);
    let proxy = proxy_url(&kubeconfig);
    Ok((Config::try_from(kubeconfig).map_err(unusable)?, proxy))
}

fn proxy_url(kubeconfig: &Kubeconfig) -> Option<String> {
    let current = kubeconfig.current_context.as_ref()?;
    let context = kubeconfig.contexts.iter().find(|it| it.name == *current)?.context.as_ref()?;
    let cluster = kubeconfig.clusters.iter().find(|it| it.name == context.cluster)?;
    cluster.cluster.as_ref()?.proxy_url.clone().filter(|url| !url.is_empty())
}

fn transport(config: &mut Config, proxy: Option<&str>) -> Result<reqwest::Client, BoxError> {
    // `kube` is asked for the client's certificate alone.
    let roots = config.root_cert.replace(Vec::new());
    config.root_cert_file = None;
    net::install_provider();
    let tls = config.rustls_client_config()?;
    let name = config.tls_server_name.as_deref();
    let mut builder = net::adopt(tls, !config.accept_invalid_certs, roots, name)?;
    if let Some(proxy) = proxy {
        builder = builder.no_proxy().proxy(reqwest::Proxy::all(proxy)?);
    }
    Ok(builder.redirect(reqwest::redirect::Policy::none()).build()?)
}

fn unusable(error: KubeconfigError) -> String {
    match error {
        KubeconfigError::Parse(_) => {
            "the kubeconfig does not parse: `kubectl config view` says where".to_owned()
        }
        other => format!("cannot use the kubeconfig: {other}"),
    }
}

/// The innermost cause, but never what a credential plugin printed.
pub fn explain(error: &(dyn Error + 'static)) -> String {
    let auth = match error.downcast_ref() {
        Some(kube::Error::Auth(auth)) => Some(auth),
        _ => error.downcast_ref(),
    };
    match (auth, error.source()) {
        (Some(AuthError::AuthExecRun { out, .. }), _) => {
            format!("the credential plugin failed ({}): run it by hand to see why", out.status)
        }
        (Some(AuthError::AuthExecParse(_)), _) => {
            "the credential plugin did not print an ExecCredential".to_owned()
        }
        (Some(AuthError::AuthExecStart(why)), _) => {
            format!("cannot start the credential plugin: {why}")
        }
        _ if error.is::<KubeconfigError>() => error.to_string(),
        (_, Some(source)) => explain(source),
        (_, None) => error.to_string(),
    }
}
