//! A Pod, cut down to the node that it keeps in use. A cluster has many, and they change often.

use serde::Deserialize;
use serde::de::IgnoredAny;

use super::objects::{Metadata, Object};

/// The field selector that has the server leave out the pods that will never run again.
pub const UNFINISHED: &str = "status.phase!=Succeeded,status.phase!=Failed";

#[derive(PartialEq, Eq, Deserialize)]
#[serde(from = "Sent")]
pub struct Pod {
    /// Holds only the pod's name and namespace.
    metadata: Metadata,
    /// `None` if it has no node yet, or is there only because the node is.
    pub occupies: Option<String>,
}

#[derive(Deserialize)]
struct Sent {
    metadata: SentMetadata,
    spec: Spec,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct SentMetadata {
    name: String,
    namespace: String,
    annotations: Annotations,
    owner_references: Vec<OwnerReference>,
}

#[derive(Default, Deserialize)]
struct Annotations {
    /// Marks the kubelet's copy of a static pod.
    #[serde(rename = "kubernetes.io/config.mirror")]
    mirror: Option<IgnoredAny>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct OwnerReference {
    kind: String,
    controller: bool,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Spec {
    node_name: Option<String>,
}

impl From<Sent> for Pod {
    fn from(Sent { metadata, spec }: Sent) -> Self {
        let SentMetadata { name, namespace, annotations, owner_references } = metadata;
        let is_daemon = owner_references.iter().any(|it| it.controller && it.kind == "DaemonSet");
        let occupies = spec.node_name.filter(|_| !is_daemon && annotations.mirror.is_none());
        Self { metadata: Metadata { name, namespace, ..Metadata::default() }, occupies }
    }
}

impl Object for Pod {
    const API: &str = "api/v1";
    const RESOURCE: &str = "pods";

    fn metadata(&self) -> &Metadata {
        &self.metadata
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_pod_occupies_its_node_unless_it_comes_with_the_node() {
        let owner =
            |kind, is: bool| json!({ "ownerReferences": [{ "kind": kind, "controller": is }] });
        for (metadata, counts) in [
            (json!({ "annotations": { "a": "b" } }), true),
            (json!({ "deletionTimestamp": "2026-01-01T00:00:00Z" }), true),
            (owner("ReplicaSet", true), true),
            (owner("DaemonSet", false), true),
            (owner("DaemonSet", true), false),
            (json!({ "annotations": { "kubernetes.io/config.mirror": "1f" } }), false),
        ] {
            let pod = json!({ "metadata": metadata, "spec": { "nodeName": "n" } });
            let occupies = Pod::deserialize(&pod).unwrap().occupies;
            assert_eq!(occupies.as_deref(), counts.then_some("n"), "{pod}");
        }
    }
}
