//! A real Kubernetes API server on etcd. No controller or kubelet runs, so tests write
//! EndpointSlices and Nodes themselves.

use rcgen::{BasicConstraints, CertificateParams, DnType, IsCa, KeyPair};
use reqwest::blocking::{Client, RequestBuilder};
use serde_json::{Map, Value, json};

use super::{Http, Process, Reply, TIMEOUT, World, tools, until};

const TOKEN: &str = "administrators-token";

pub struct Kubernetes {
    server: Option<Process>,
    _etcd: Process,
    pub etcd: Http,
    client: Client,
    world: World,
}

impl Kubernetes {
    /// Also writes `kubeconfig`, for an administrator.
    pub fn start(world: &World) -> Self {
        let etcd = Http::new(world.port("etcd"));
        let (clients, peers) = (etcd.url(""), Http::new(world.port("etcd-peers")).url(""));
        let mut command = world.command(tools::ETCD.path());
        command.args([
            "--data-dir=etcd".to_owned(),
            format!("--listen-client-urls={clients}"),
            format!("--advertise-client-urls={clients}"),
            format!("--listen-peer-urls={peers}"),
            format!("--initial-advertise-peer-urls={peers}"),
            format!("--initial-cluster=default={peers}"),
        ]);
        let process = world.spawn("etcd", &mut command);

        // Its own authority, as `openssl req -x509` makes it: Go accepts that, and so must tfsync.
        let key = KeyPair::generate().unwrap();
        let mut params = CertificateParams::new(["127.0.0.1".to_owned()]).unwrap();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        world.write("kube/server.crt", params.self_signed(&key).unwrap().pem());
        world.write("kube/server.key", key.serialize_pem());
        world.write("kube/server.pub", key.public_key_pem());
        world.write("kube/tokens.csv", format!("{TOKEN},admin,1,system:masters\n"));

        // An administrator's certificate, which the server trusts as it is.
        let (key, mut params) = (KeyPair::generate().unwrap(), CertificateParams::default());
        params.distinguished_name.push(DnType::OrganizationName, "system:masters");
        world.write("kube/client.crt", params.self_signed(&key).unwrap().pem());
        world.write("kube/client.key", key.serialize_pem());

        let client = Client::builder().no_proxy().tls_danger_accept_invalid_certs(true);
        let client = client.timeout(TIMEOUT).build().unwrap();
        let mut cluster = Self { server: None, _etcd: process, etcd, client, world: world.clone() };
        cluster.restart();
        cluster.write_kubeconfig("kubeconfig", cluster.port());
        cluster
    }

    /// Kills the API server. etcd keeps the data.
    pub fn stop(&mut self) {
        self.server = None;
    }

    pub fn restart(&mut self) {
        self.stop();
        let mut command = self.world.command(tools::KUBERNETES.path());
        command.arg(format!("--etcd-servers={}", self.etcd.url("")));
        command.arg(format!("--secure-port={}", self.port())).args([
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            "--endpoint-reconciler-type=none",
            "--tls-cert-file=kube/server.crt",
            "--tls-private-key-file=kube/server.key",
            "--client-ca-file=kube/client.crt",
            "--token-auth-file=kube/tokens.csv",
            "--authorization-mode=RBAC",
            "--service-cluster-ip-range=198.51.100.0/24,2001:db8:ffff::/112",
            "--service-account-issuer=https://localhost",
            "--service-account-key-file=kube/server.pub",
            "--service-account-signing-key-file=kube/server.key",
            // The cache needs progress notifications, which this etcd does not send.
            "--watch-cache=false",
        ]);
        let mut server = self.world.spawn("kubernetes", &mut command);
        until("Kubernetes is up", || {
            assert_eq!(server.exit_code(), None, "the API server has exited");
            ["readyz", "api/v1/namespaces/default"].iter().all(|path| self.get(path).status == 200)
        });
        self.server = Some(server);
    }

    pub fn port(&self) -> u16 {
        self.world.port("kubernetes")
    }

    /// For an administrator who reaches the server through `port`.
    pub fn write_kubeconfig(&self, file: &str, port: u16) {
        self.write_kubeconfig_as(file, port, json!({ "token": TOKEN }));
    }

    pub fn write_kubeconfig_as(&self, file: &str, port: u16, user: Value) {
        let cluster = json!({
            "server": format!("https://127.0.0.1:{port}"),
            "certificate-authority": self.world.path("kube/server.crt"),
        });
        let kubeconfig = json!({
            "apiVersion": "v1", "kind": "Config", "current-context": "test",
            "clusters": [{ "name": "test", "cluster": cluster }],
            "users": [{ "name": "test", "user": user }],
            "contexts": [{ "name": "test", "context": { "cluster": "test", "user": "test" } }],
        });
        self.world.write(file, kubeconfig.to_string());
    }

    /// An administrator's request, to hand to [`Reply::to`]. The path's first `/` is optional.
    pub fn request(&self, method: &str, path: &str) -> RequestBuilder {
        let url = format!("https://127.0.0.1:{}/{}", self.port(), path.trim_start_matches('/'));
        self.client.request(method.parse().unwrap(), url).bearer_auth(TOKEN)
    }

    pub fn get(&self, path: &str) -> Reply {
        Reply::to(self.request("GET", path))
    }

    /// Creates the object in the collection, or replaces it.
    #[track_caller]
    pub fn put(&self, collection: &str, object: Value) {
        let path = format!("{collection}/{}", object["metadata"]["name"].as_str().unwrap());
        let mut reply = Reply::to(self.request("PUT", &path).json(&object));
        if reply.status == 404 {
            reply = Reply::to(self.request("POST", collection).json(&object));
        }
        assert!(matches!(reply.status, 200 | 201), "cannot write {path}: {}", reply.text);
    }

    /// Deletes an object, such as `api/v1/namespaces/default/services/web`.
    #[track_caller]
    pub fn delete(&self, path: &str) {
        Reply::to(self.request("DELETE", path)).expect(200);
    }

    /// A headless Service in `default`, with the port `http`.
    #[track_caller]
    pub fn service(&self, name: &str) {
        let spec = json!({ "clusterIP": "None", "ports": [{ "name": "http", "port": 80 }] });
        let service = json!({ "metadata": { "name": name }, "spec": spec });
        self.put("api/v1/namespaces/default/services", service);
    }

    /// Replaces the slice `SERVICE-a` with these addresses on port 8080, each ready or not.
    /// An instance's id is `SERVICE:ADDRESS`.
    #[track_caller]
    pub fn endpoints(&self, service: &str, endpoints: &[(&str, bool)]) {
        let endpoints = endpoints.iter().map(
            |(address, ready)| json!({ "addresses": [address], "conditions": { "ready": ready } }),
        );
        self.slice("default", service, "a", json!({ "endpoints": Value::from_iter(endpoints) }));
    }

    /// Replaces the slice `SERVICE-SUFFIX`: IPv4 and port 8080, unless `fields` say otherwise.
    #[track_caller]
    pub fn slice(&self, namespace: &str, service: &str, suffix: &str, fields: Value) {
        let labels = json!({ "kubernetes.io/service-name": service });
        let mut slice = json!({
            "metadata": { "name": format!("{service}-{suffix}"), "labels": labels },
            "addressType": "IPv4",
            "ports": [{ "name": "http", "port": 8080 }],
        });
        slice.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
        self.put(&format!("apis/discovery.k8s.io/v1/namespaces/{namespace}/endpointslices"), slice);
    }

    #[track_caller]
    pub fn config_map(&self, name: &str, entries: &[(&str, &str)]) {
        let data = Map::from_iter(entries.iter().map(|(key, value)| ((*key).into(), json!(value))));
        let config_map = json!({ "metadata": { "name": name }, "data": data });
        self.put("api/v1/namespaces/default/configmaps", config_map);
    }

    /// A ready Node at 192.0.2.1.
    #[track_caller]
    pub fn node(&self, name: &str) {
        self.node_with(name, "192.0.2.1", true, json!({}));
    }

    /// Its `providerID` is `test://NAME`.
    #[track_caller]
    pub fn node_with(&self, name: &str, address: &str, ready: bool, labels: Value) {
        let ready = if ready { "True" } else { "False" };
        let node = json!({
            "metadata": { "name": name, "labels": labels },
            "spec": { "providerID": format!("test://{name}") },
            "status": {
                "addresses": [{ "type": "InternalIP", "address": address }],
                "conditions": [{ "type": "Ready", "status": ready }],
            },
        });
        self.put("api/v1/nodes", node);
    }
}
