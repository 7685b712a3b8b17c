//! Evaluates the templates of one run. Each key and secret is read once, so that a user name and
//! its password belong together. What is missing is an error, and all that is printed gets masked.

use std::collections::HashMap;

use base64::prelude::{BASE64_STANDARD, Engine};
use futures_util::future::BoxFuture;
use serde_json::Value;
use tokio::time::{Instant, timeout_at};

use super::vault::Vault;
use super::{READ_TIMEOUT, remember, remember_all};
use crate::config::template::{Expr, Function, Part};
use crate::config::{ConsulConfig, Template};
use crate::consul::{Client, Request, Scope};
use crate::sensitive::scalars;

const MAX_RESULT_MIB: usize = 16;

pub struct Evaluator<'a> {
    consul: &'a ConsulConfig,
    vault: Option<&'a Vault>,
    keys: HashMap<String, Option<String>>,
    secrets: HashMap<String, Value>,
    /// What the enclosing `with` actions define, innermost last.
    names: Vec<(String, Value)>,
}

impl<'a> Evaluator<'a> {
    pub fn new(consul: &'a ConsulConfig, vault: Option<&'a Vault>) -> Self {
        Self { consul, vault, keys: HashMap::new(), secrets: HashMap::new(), names: Vec::new() }
    }

    /// Evaluates a template. Text that is not a template is returned unchanged.
    pub async fn text(&mut self, text: &str, deadline: Instant) -> Result<String, String> {
        if !Template::is_in(text) {
            return Ok(text.to_owned());
        }
        let late = |_| format!("the task's secrets were not read within {READ_TIMEOUT:?}");
        timeout_at(deadline, self.print(&Template::parse(text)?.parts)).await.map_err(late)?
    }

    fn print<'b>(&'b mut self, parts: &'b [Part]) -> BoxFuture<'b, Result<String, String>> {
        Box::pin(async move {
            let mut out = String::new();
            for part in parts {
                match part {
                    Part::Text(text) => out += text,
                    Part::Print(expr) => {
                        let text = scalar(&self.value(expr).await?)?;
                        remember(&text);
                        out += &text;
                    }
                    Part::With { variable, value, body } => {
                        let (value, outer) = (self.value(value).await?, self.names.len());
                        if !is_empty(&value) {
                            let names = variable.iter().cloned().chain([".".to_owned()]);
                            self.names.extend(names.map(|name| (name, value.clone())));
                            out += &self.print(body).await?;
                            self.names.truncate(outer);
                        }
                    }
                }
            }
            Ok(out)
        })
    }

    fn value<'b>(&'b mut self, expr: &'b Expr) -> BoxFuture<'b, Result<Value, String>> {
        Box::pin(async move {
            match expr {
                Expr::Text(text) => Ok(text.as_str().into()),
                Expr::Name(name) => {
                    let found = self.names.iter().rfind(|(known, _)| known == name);
                    found.map(|(_, value)| value.clone()).ok_or(format!("`{name}` is not defined"))
                }
                Expr::Call(function, arguments) => {
                    let mut values = Vec::new();
                    for argument in arguments {
                        values.push(self.value(argument).await?);
                    }
                    let value = self.call(*function, &values).await?;
                    // Each `toJSON` in a pipeline can double its text.
                    match value.as_str().is_some_and(|text| text.len() > MAX_RESULT_MIB << 20) {
                        true => Err(format!("a function's result is over {MAX_RESULT_MIB} MiB")),
                        false => Ok(value),
                    }
                }
            }
        })
    }

    async fn call(&mut self, function: Function, arguments: &[Value]) -> Result<Value, String> {
        let (first, rest) = arguments.split_first().ok_or("a function has no argument")?;
        let (text, default) = (scalar(first), rest.first().cloned());
        Ok(match function {
            Function::Env | Function::EnvOrDefault => match std::env::var_os(text?) {
                Some(value) => value.to_str().ok_or("the variable is not UTF-8")?.into(),
                None => default.unwrap_or_else(|| "".into()),
            },
            Function::Key | Function::KeyOrDefault => {
                let path = text?;
                // As in consul-template, an empty key takes the default too.
                let value = self.key(&path).await?.filter(|v| !v.is_empty() || default.is_none());
                value.map(Value::from).or(default).ok_or(format!("Consul has no key {path:?}"))?
            }
            Function::Secret => self.secret(text?).await?,
            Function::Index => rest.iter().try_fold(first, field)?.clone(),
            Function::TrimSpace => text?.trim().into(),
            Function::ToLower => text?.to_lowercase().into(),
            Function::ToUpper => text?.to_uppercase().into(),
            Function::ToJson => {
                // A provider that is given JSON may print any one of its values.
                remember_all(scalars(first));
                first.to_string().into()
            }
            Function::ParseJson => {
                serde_json::from_str(&text?).map_err(|_| "`parseJSON` was not given JSON")?
            }
            Function::Base64Decode => {
                decode(&text?).ok_or("`base64Decode` was not given UTF-8 text in Base64")?.into()
            }
            Function::Base64Encode => BASE64_STANDARD.encode(text?).into(),
        })
    }

    async fn key(&mut self, written: &str) -> Result<Option<String>, String> {
        if let Some(value) = self.keys.get(written) {
            return Ok(value.clone());
        }
        let (path, datacenter) = match written.rsplit_once('@') {
            Some((path, datacenter)) => (path, Some(datacenter.to_owned())),
            None => (written, None),
        };
        let request = Request::get(format!("kv/{}", path.trim_start_matches('/')))
            .within(&Scope { datacenter, namespace: None });
        let client = Client::new(self.consul).map_err(|error| error.to_string())?;
        let entries = client.send(&request).await.and_then(|reply| reply.json::<Vec<Value>>());
        let entries = entries.map_err(|error| format!("the key {written:?}: {error}"))?;
        let value = entries.first().map(|entry| {
            decode(entry["Value"].as_str().unwrap_or_default())
                .ok_or_else(|| format!("the key {written:?} is not UTF-8"))
        });
        Ok(self.keys.entry(written.to_owned()).or_insert(value.transpose()?).clone())
    }

    async fn secret(&mut self, path: String) -> Result<Value, String> {
        if let Some(secret) = self.secrets.get(&path) {
            return Ok(secret.clone());
        }
        let secret = self.vault.ok_or("Vault is not enabled")?.read(&path).await;
        let secret = secret.map_err(|error| format!("the secret {path:?}: {error}"))?;
        Ok(self.secrets.entry(path).or_insert(secret).clone())
    }
}

fn field<'a>(value: &'a Value, name: &Value) -> Result<&'a Value, String> {
    let name = scalar(name)?;
    let found = match value {
        Value::Array(items) => name.parse().ok().and_then(|at: usize| items.get(at)),
        _ => value.get(&name),
    };
    found.filter(|found| !found.is_null()).ok_or_else(|| match value["data"].get(&name) {
        Some(_) => format!("there is no field {name:?}; in KV version 2 it is under `.Data.data`"),
        None => format!("there is no field {name:?}"),
    })
}

fn scalar(value: &Value) -> Result<String, String> {
    match value {
        Value::String(text) => Ok(text.clone()),
        Value::Bool(_) | Value::Number(_) => Ok(value.to_string()),
        _ => Err("a map or list is not text; name one of its fields, or add `| toJSON`".into()),
    }
}

/// Whether Go's `with` would take the value for empty, and skip its body.
fn is_empty(value: &Value) -> bool {
    match value {
        Value::Null => true,
        Value::Bool(value) => !value,
        Value::Number(number) => number.as_f64() == Some(0.0),
        Value::String(text) => text.is_empty(),
        Value::Array(items) => items.is_empty(),
        Value::Object(entries) => entries.is_empty(),
    }
}

fn decode(base64: &str) -> Option<String> {
    String::from_utf8(BASE64_STANDARD.decode(base64.replace(['\r', '\n'], "")).ok()?).ok()
}
