//! How to reach a firewall, found where the `panos` provider itself looks.

use std::path::Path;
use std::time::Duration;

use serde_json::Value;

use crate::task::{Provider, Secret, Task, Values};
use crate::{net, secrets};

pub struct Settings {
    pub url: String,
    pub username: String,
    pub login: Login,
    pub target: Option<String>,
    pub timeout: Duration,
    pub verify: bool,
}

pub enum Login {
    Key(Secret),
    Password(Secret),
}

impl Settings {
    /// Each setting comes from the block, else `task_env`, else the environment, else
    /// `json_config_file`.
    pub fn of(provider: &Provider, task: &Task) -> Result<Self, String> {
        let given = |key: &str| {
            let variable = format!("PANOS_{}", key.to_ascii_uppercase());
            text(&provider.arguments, key)
                .or_else(|| provider.env.get(&variable).map(|value| value.expose().to_owned()))
                .or_else(|| std::env::var(&variable).ok())
                .filter(|value| !value.is_empty())
        };
        // Terraform starts in the task's directory, so the provider reads the same file.
        let file = given("json_config_file").map(|path| read(&task.working_dir.join(path)));
        let file = file.transpose()?.unwrap_or_default();
        let get = |key: &str| given(key).or_else(|| text(&file, key));
        let need = |key: &str| {
            get(key).ok_or_else(|| format!("set `{key}` or PANOS_{}", key.to_ascii_uppercase()))
        };
        let secret = |text: String| {
            secrets::remember(&text);
            Secret::new(text)
        };

        let protocol = get("protocol").unwrap_or_else(|| "https".into());
        if !matches!(&*protocol, "http" | "https") {
            return Err("`protocol` must be http or https".into());
        }
        let port = get("port").filter(|port| port != "0");
        let port = port.map(|port| format!(":{port}")).unwrap_or_default();
        let seconds = match get("timeout").map(|text| text.parse::<u32>()) {
            None | Some(Ok(0)) => 10,
            Some(seconds) => seconds.map_err(|_| "`timeout` must be a whole number of seconds")?,
        };
        Ok(Self {
            url: format!("{protocol}://{}{port}", need("hostname")?),
            username: need("username")?,
            login: match get("api_key") {
                Some(key) => Login::Key(secret(key)),
                None => Login::Password(secret(need("password")?)),
            },
            target: get("target"),
            timeout: Duration::from_secs(seconds.into()),
            verify: match get("verify_certificate").map(|text| text.to_lowercase()).as_deref() {
                None | Some("false" | "f" | "0") => false,
                Some("true" | "t" | "1") => true,
                Some(_) => return Err("`verify_certificate` must be true or false".into()),
            },
        })
    }
}

fn text(values: &Values, key: &str) -> Option<String> {
    match values.get(key)? {
        Value::Null => None,
        Value::String(text) => Some(text.clone()).filter(|text| !text.is_empty()),
        other => Some(other.to_string()),
    }
}

fn read(path: &Path) -> Result<Values, String> {
    let text = net::read_text(path).map_err(|error| error.to_string())?;
    // serde's own message can quote a value.
    serde_json::from_str(&text)
        .map_err(|error| format!("{}:{}: expected a JSON object", path.display(), error.line()))
}
