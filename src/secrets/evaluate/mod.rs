//! Evaluates the templates of one run. Each key and secret is read once, so that a user name and
//! its password belong together. What is missing is an error, unless a condition asks for it, and
//! all that is printed gets masked.

mod functions;

use std::collections::HashMap;

use futures_util::future::BoxFuture;
use serde_json::Value;
use tokio::time::{Instant, timeout_at};

use self::functions::{decode, embeds_arguments, is_empty, scalar};
use super::vault::{SecretRequest, Vault};
use super::{READ_TIMEOUT, remember, remember_all};
use crate::config::template::{Control, ControlBlock, Expr, Function, Part};
use crate::config::{ConsulConfig, Template};
use crate::consul::{Client, Request, Scope};
use crate::sensitive::scalars;

const MAX_RESULT_MIB: usize = 16;
/// Of all loops together, since loops in loops multiply.
const MAX_ROUNDS: usize = 10_000;

pub struct Evaluator<'a> {
    consul: &'a ConsulConfig,
    vault: Option<&'a Vault>,
    keys: HashMap<String, Option<String>>,
    secrets: HashMap<SecretRequest, Value>,
    /// `.` and the variables that are in scope, innermost last.
    names: Vec<(String, Value)>,
    rounds: usize,
}

#[derive(Debug, thiserror::Error)]
pub enum TemplateError {
    #[error("there is no field {0:?}")]
    NoField(String),
    #[error("{0}")]
    Other(String),
}

type Evaluated<T> = Result<T, TemplateError>;

/// How a list of parts has ended.
#[derive(PartialEq)]
enum LoopFlow {
    Through,
    Break,
    Continue,
}

impl From<String> for TemplateError {
    fn from(message: String) -> Self {
        Self::Other(message)
    }
}

impl From<&str> for TemplateError {
    fn from(message: &str) -> Self {
        Self::Other(message.to_owned())
    }
}

impl<'a> Evaluator<'a> {
    pub fn new(consul: &'a ConsulConfig, vault: Option<&'a Vault>) -> Self {
        let (keys, secrets, names, rounds) = Default::default();
        Self { consul, vault, keys, secrets, names, rounds }
    }

    /// Evaluates a template. Text that is not a template is returned unchanged.
    pub async fn text(&mut self, text: &str, deadline: Instant) -> Result<String, String> {
        if !Template::is_in(text) {
            return Ok(text.to_owned());
        }
        let late = |_| format!("the task's secrets were not read within {READ_TIMEOUT:?}");
        let (template, mut out) = (Template::parse(text)?, String::new());
        let printed =
            timeout_at(deadline, self.print(&template.parts, &mut out)).await.map_err(late)?;
        printed.map(|_| out).map_err(|error| error.to_string())
    }

    fn print<'b>(
        &'b mut self,
        parts: &'b [Part],
        out: &'b mut String,
    ) -> BoxFuture<'b, Evaluated<LoopFlow>> {
        Box::pin(async move {
            let (outer, mut flow) = (self.names.len(), LoopFlow::Through);
            for part in parts {
                match part {
                    Part::Text(text) => *out += text,
                    Part::Print(expr) => {
                        let text = scalar(&self.value(expr).await?)?;
                        remember(&text);
                        *out += &text;
                    }
                    Part::Assign { name, value, is_new } => {
                        let value = self.value(value).await?;
                        match self.names.iter_mut().rfind(|(known, _)| known == name && !is_new) {
                            Some((_, old)) => *old = value,
                            None => self.names.push((name.clone(), value)),
                        }
                    }
                    Part::Block(block) => flow = self.block(block, out).await?,
                    Part::Break => flow = LoopFlow::Break,
                    Part::Continue => flow = LoopFlow::Continue,
                }
                within_limit(out)?;
                if flow != LoopFlow::Through {
                    break;
                }
            }
            self.names.truncate(outer);
            Ok(flow)
        })
    }

    async fn block(&mut self, block: &ControlBlock, out: &mut String) -> Evaluated<LoopFlow> {
        let ControlBlock { control, variables, value, body, otherwise } = block;
        // Without an `else`, a misspelt field in a `with` would silently give an empty password.
        let value = match *control == Control::If || otherwise.is_some() {
            true => self.optional(value).await?,
            false => self.value(value).await?,
        };
        let outer = self.names.len();
        self.names.extend(variables.iter().map(|name| (name.clone(), value.clone())));
        let flow = match control {
            _ if is_empty(&value) => {
                self.print(otherwise.as_deref().unwrap_or_default(), out).await?
            }
            Control::Range => self.repeat(block, value, out).await.map(|()| LoopFlow::Through)?,
            Control::If => self.print(body, out).await?,
            Control::With => {
                self.names.push((".".to_owned(), value));
                self.print(body, out).await?
            }
        };
        self.names.truncate(outer);
        Ok(flow)
    }

    async fn repeat(
        &mut self,
        block: &ControlBlock,
        over: Value,
        out: &mut String,
    ) -> Evaluated<()> {
        let entries: Vec<(Value, Value)> = match over {
            Value::Array(items) => (0_usize..).map(Value::from).zip(items).collect(),
            Value::Object(mut map) => {
                map.sort_keys();
                map.into_iter().map(|(key, value)| (key.into(), value)).collect()
            }
            _ => return Err("`range` needs a list or a map".into()),
        };
        let outer = self.names.len();
        for (key, item) in entries {
            self.rounds += 1;
            if self.rounds > MAX_ROUNDS {
                return Err(format!("the loops have more than {MAX_ROUNDS} rounds").into());
            }
            self.names.truncate(outer);
            self.names.extend(block.variables.iter().rev().cloned().zip([item.clone(), key]));
            self.names.push((".".to_owned(), item));
            if self.print(&block.body, out).await? == LoopFlow::Break {
                break;
            }
        }
        Ok(())
    }

    /// For a condition, in which a missing field is false.
    async fn optional(&mut self, expr: &Expr) -> Evaluated<Value> {
        match self.value(expr).await {
            Err(TemplateError::NoField(_)) => Ok(Value::Null),
            other => other,
        }
    }

    fn value<'b>(&'b mut self, expr: &'b Expr) -> BoxFuture<'b, Evaluated<Value>> {
        Box::pin(async move {
            match expr {
                Expr::Literal(value) => Ok(value.clone()),
                Expr::Name(name) => {
                    let found = self.names.iter().rfind(|(known, _)| known == name);
                    Ok(found.ok_or(format!("`{name}` is not defined"))?.1.clone())
                }
                Expr::Call(function, arguments) => {
                    let value = self.call(*function, arguments).await?;
                    // Each `toJSON` in a pipeline can double its text.
                    value.as_str().map_or(Ok(()), within_limit).map(|()| value)
                }
            }
        })
    }

    async fn call(&mut self, function: Function, arguments: &[Expr]) -> Evaluated<Value> {
        let (mut values, mut computed) = (Vec::new(), Vec::new());
        for argument in arguments {
            let value = match function.tests_its_arguments() {
                true => self.optional(argument).await?,
                false => self.value(argument).await?,
            };
            let decides = match function {
                Function::And => is_empty(&value),
                Function::Or => !is_empty(&value),
                _ => false,
            };
            if decides {
                return Ok(value);
            }
            computed.extend((!matches!(argument, Expr::Literal(_))).then_some(values.len()));
            values.push(value);
        }
        let result = self.apply(function, &values).await;
        let computed = computed.into_iter().map(|place| &values[place]);
        if matches!(function, Function::Pure(it) if embeds_arguments(it)) {
            remember_all(computed.flat_map(scalars));
        } else if result.is_err() {
            // An error quotes a field's name or a path, which may have been made of a secret.
            remember_all(computed.filter_map(Value::as_str));
        }
        result
    }

    async fn apply(&mut self, function: Function, values: &[Value]) -> Evaluated<Value> {
        let (first, rest) = values.split_first().ok_or("a function has no argument")?;
        let default = rest.first().cloned();
        Ok(match function {
            Function::Pure(function) => functions::call(function, values)?,
            Function::And | Function::Or => rest.last().unwrap_or(first).clone(),
            Function::Env | Function::EnvOrDefault => match std::env::var_os(scalar(first)?) {
                Some(value) => value.to_str().ok_or("the variable is not UTF-8")?.into(),
                None => default.unwrap_or_else(|| "".into()),
            },
            Function::KeyExists => self.key(&scalar(first)?).await?.is_some().into(),
            Function::Key | Function::KeyOrDefault => {
                let path = scalar(first)?;
                // As in consul-template, an empty key takes the default too.
                let value = self.key(&path).await?.filter(|v| !v.is_empty() || default.is_none());
                value.map(Value::from).or(default).ok_or(format!("Consul has no key {path:?}"))?
            }
            Function::Secret => self.secret(scalar(first)?, rest).await?,
        })
    }

    async fn key(&mut self, written: &str) -> Evaluated<Option<String>> {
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

    async fn secret(&mut self, path: String, parameters: &[Value]) -> Evaluated<Value> {
        let mut request = SecretRequest { path, data: Default::default() };
        for parameter in parameters {
            let text = scalar(parameter)?;
            let (name, value) = text
                .split_once('=')
                .ok_or("what follows a secret's path is written as \"name=value\"")?;
            request.data.insert(name.trim().to_owned(), value.trim().to_owned());
        }
        if let Some(secret) = self.secrets.get(&request) {
            return Ok(secret.clone());
        }
        let secret = self.vault.ok_or("Vault is not enabled")?.read(&request).await;
        let secret = secret.map_err(|error| format!("the secret {:?}: {error}", request.path))?;
        Ok(self.secrets.entry(request).or_insert(secret).clone())
    }
}

fn within_limit(text: &str) -> Evaluated<()> {
    match text.len() > MAX_RESULT_MIB << 20 {
        true => Err(format!("a result is over {MAX_RESULT_MIB} MiB").into()),
        false => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::secrets::mask;

    /// `$d` is a map, as the data of a secret is.
    async fn evaluate(text: &str) -> Result<String, String> {
        let data = r#"{"user": "ann", "word": "s3cret-of-test", "n": 5, "list": ["x", "y", "z"], "map": {"b": 2, "a": 1}}"#;
        let text =
            format!("{{{{ $d := envOrDefault `TFSYNC_UNSET` `{data}` | parseJSON }}}}{text}");
        Evaluator::new(&ConsulConfig::sample(), None)
            .text(&text, Instant::now() + READ_TIMEOUT)
            .await
    }

    #[tokio::test]
    async fn a_template_gives_what_it_would_in_go() {
        for (text, expected) in [
            ("{{ if eq $d.user `bob` `ann` }}yes{{ else }}no{{ end }}", "yes"),
            ("{{ if $d.none }}1{{ else if lt $d.n -1 }}2{{ else }}3{{ end }}", "3"),
            ("{{ if and (not $d.none) (ne $d.none `x`) (ge $d.n 5) true }}yes{{ end }}", "yes"),
            ("{{ with $d.none }}{{ . }}{{ else with $d.user }}{{ . }}{{ end }}", "ann"),
            ("{{ or $d.none `` $d.user (key `unread`) }}", "ann"),
            ("{{ range $i, $v := $d.list }}{{ if $i }},{{ end }}{{ $v }}{{ end }}", "x,y,z"),
            ("{{ range $k, $v := $d.map }}{{ $k }}={{ . }} {{ end }}", "a=1 b=2 "),
            (
                "{{ range $v := $d.list }}{{ if eq . `x` }}{{ continue }}{{ end }}{{ $v }}{{ break }}{{ end }}",
                "y",
            ),
            ("{{ range slice $d.list 3 }}x{{ else }}none{{ end }}", "none"),
            ("{{ $a := 1 }}{{ if true }}{{ $a = 2 }}{{ $a := 3 }}{{ end }}{{ $a }}", "2"),
            ("{{ len $d.list }} {{ slice $d.user 1 2 }} {{ index $d.list 1 }}", "3 n y"),
            (
                "{{ printf `%s:%03d%% %-4s|%q %x %.1f` $d.user $d.n `a` `b` `hi` 2.26 }}",
                r#"ann:005% a   |"b" 6869 2.3"#,
            ),
            ("{{ print 1 2 `a` 3 }}{{ println `b` 4 }}", "1 2a3b 4\n"),
            (
                "{{ urlquery `a b/é~` }} {{ html `<a&'>` }} {{ js `'<'` }}",
                r"a+b%2F%C3%A9~ &lt;a&amp;&#39;&gt; \'\u003C\'",
            ),
        ] {
            assert_eq!(evaluate(text).await.as_deref(), Ok(expected), "{text}");
        }
    }

    #[tokio::test]
    async fn what_would_give_a_wrong_credential_is_an_error() {
        for (text, error) in [
            ("{{ $d.none }}", "no field"),
            ("{{ with $d.none }}{{ . }}{{ end }}", "no field"),
            ("{{ or $d.none $d.neither }}", "no value"),
            ("{{ printf `%s %s` 1 }}", "fewer values"),
            ("{{ printf `%d` $d.user }}", "for numbers"),
            ("{{ printf `%.3d` 5 }}", "a precision"),
            ("{{ printf `%x` -5 }}", "for numbers"),
            ("{{ eq $d.n `5` }}", "can be compared"),
            (&("{{ range $d.list }}".repeat(12) + &"{{ end }}".repeat(12)), "rounds"),
        ] {
            assert!(evaluate(text).await.unwrap_err().contains(error), "{text}");
        }
    }

    #[tokio::test]
    async fn a_secret_that_is_put_into_other_text_is_masked_by_itself_too() {
        evaluate("{{ $d.word | printf `Bearer %s` }}").await.unwrap();
        assert_eq!(mask("got s3cret-of-test"), "got (sensitive)");
        let error = evaluate("{{ index $d.map (toUpper $d.word) }}").await.unwrap_err();
        assert_eq!(mask(&error), r#"there is no field "(sensitive)""#);
    }
}
