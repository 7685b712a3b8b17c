//! Between a machine and its module: the task that is run for it, and what that gives back.

use std::path::Path;

use jiff::Timestamp;
use serde_json::{Value, json};

use super::state::FleetState;
use crate::config::ApiConfig;
use crate::driver::local_path;
use crate::engine::recipe;
use crate::secrets;
use crate::task::{Digest, Machine, MachineSet, Outputs, Provision, Secret, Task, Values};

const MAX_INSTANCE_ID_BYTES: usize = 1024;
const MAX_HARDWARE_BYTES: usize = 16 << 10;
const MAX_CERTIFICATE_BYTES: u64 = 1 << 20;

/// The machine's password. It is derived, so only its digest is stored.
pub fn password(machine: &Machine, key: &Secret) -> Secret {
    Secret::new(Digest::of(&("password", key.expose(), &machine.nonce)).to_string())
}

/// `peers` are the addresses of a cluster's members.
pub fn task(machine: &Machine, state: &FleetState, peers: &[String]) -> Result<Task, String> {
    let (config, set) = (&state.engine.config, state.sets.get(&machine.set).map(|it| &*it.set));
    let api_addresses = match (set.map_or(&[][..], |set| &set.api_addresses), peers) {
        ([], []) => vec![config.api.url()],
        ([], addresses) | (addresses, _) => addresses.to_vec(),
    };
    let host = machine.host.as_ref();
    let about = json!({
        "id": machine.id,
        "set": machine.set,
        "nonce": machine.nonce,
        "series": machine.design.series,
        "constraints": machine.design.constraints,
        "host": host.map_or("", |host| &host.instance_id),
        "host_id": host.map_or("", |host| host.id.as_str()),
        "container_type": host.map_or("", |host| &host.container_type),
        "api_addresses": api_addresses,
        "ca_cert": ca_cert(set, &config.api)?,
    });
    let password = password(machine, state.engine.runner.store.key());
    secrets::remember(password.expose());

    let mut task = template(machine, set, state)?;
    (task.name, task.working_dir) =
        (machine.id.clone(), task.working_dir.join(machine.id.as_str()));
    task.variables.insert(MachineSet::MACHINE.to_owned(), about);
    task.variables.insert(MachineSet::PASSWORD.to_owned(), password.expose().into());
    Ok(task)
}

/// Only the module that made a machine has the provisioners that take it down. If that can no
/// longer be used, or never worked, the set's present one can still destroy what is in the state.
fn template(
    machine: &Machine,
    set: Option<&MachineSet>,
    state: &FleetState,
) -> Result<Task, String> {
    let own = || {
        let (mut task, warnings) =
            state.engine.rules.decode_recipe(&machine.set, &machine.design.recipe)?;
        let dir = task.working_dir.join(machine.id.as_str());
        let is_whole = recipe::restore(&mut task, &machine.id, &dir, set.map(|set| &set.template));
        Ok::<_, String>((task, is_whole && warnings.is_empty()))
    };
    let Some(MachineSet { template, design, .. }) = set else {
        return own().map(|(task, _)| task);
    };
    let may_have_worked = machine.provision.is_some() || machine.failure.is_none();
    let differs = may_have_worked && design.recipe != machine.design.recipe;
    Ok(match differs.then(own) {
        Some(Ok((mut task, true))) => {
            // A local module is read as it is now, and so takes the variables that it has now.
            if local_path(&task).is_some_and(|path| Some(path) == local_path(template)) {
                task.arguments = with_keys_of(&template.arguments, &task.arguments);
                let old_or_present =
                    |name| task.variables.assignment(name).or(template.variables.assignment(name));
                let names = template.variables.iter().map(|(name, _)| name.as_str());
                task.variables = names.filter_map(old_or_present).collect();
            }
            task.sensitive_variables.extend(template.sensitive_variables.iter().cloned());
            Task { hooks: template.hooks.clone(), ..task }
        }
        _ => template.clone(),
    })
}

fn with_keys_of(present: &Values, old: &Values) -> Values {
    present
        .iter()
        .map(|(key, value)| (key.clone(), old.get(key).unwrap_or(value).clone()))
        .collect()
}

/// The certificates that machines should trust. Without a CA's file it is the API's own
/// certificate, which suffices if that is self-signed.
fn ca_cert(set: Option<&MachineSet>, api: &ApiConfig) -> Result<String, String> {
    let of_api = api
        .tls
        .as_ref()
        .map(|tls| tls.ca.as_ref().filter(|path| path.is_file()).unwrap_or(&tls.identity.cert));
    set.and_then(|set| set.ca_cert.as_ref())
        .or(of_api)
        .map_or(Ok(String::new()), |it| certificates(it))
}

/// A PEM file may hold a private key too, which no machine must get.
fn certificates(path: &Path) -> Result<String, String> {
    const BEGIN: &str = "-----BEGIN CERTIFICATE-----";
    const END: &str = "-----END CERTIFICATE-----";
    let text = crate::text::read(path, MAX_CERTIFICATE_BYTES).map_err(|error| error.to_string())?;
    let bodies = text.split(BEGIN).skip(1).filter_map(|rest| rest.split_once(END));
    let found = String::from_iter(bodies.map(|(body, _)| format!("{BEGIN}{body}{END}\n")));
    match found.is_empty() {
        true => Err(format!("{} holds no certificate in PEM; check `ca_cert`", path.display())),
        false => Ok(found),
    }
}

pub fn provision(outputs: &Outputs, time: Timestamp) -> Result<Provision, String> {
    let output = |name: &str| match outputs.sensitive.iter().any(|secret| secret == name) {
        true => Err(format!("the output `{name}` is shown to people, so it cannot be sensitive")),
        false => Ok(outputs.values.get(name).cloned().unwrap_or_default()),
    };
    let instance_id = match output("instance_id")? {
        Value::String(id) if (1..=MAX_INSTANCE_ID_BYTES).contains(&id.len()) => id,
        Value::Number(id) => id.to_string(),
        _ => {
            return Err(format!(
                "the module must give the output `instance_id`, a string of 1 to \
                 {MAX_INSTANCE_ID_BYTES} bytes"
            ));
        }
    };
    let hardware = output("hardware")?;
    if hardware.to_string().len() > MAX_HARDWARE_BYTES {
        return Err(format!("the output `hardware` is over {MAX_HARDWARE_BYTES} bytes as JSON"));
    }
    let supported: Option<Vec<String>> = serde_json::from_value(output("supported_containers")?)
        .map_err(|_| "the output `supported_containers` must be a list of strings")?;
    Ok(Provision {
        instance_id,
        hardware,
        supported_containers: supported.unwrap_or_default(),
        time,
    })
}
