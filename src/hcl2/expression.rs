//! The grammar of expressions. Each rule gives the value if that is written out, or else `None`.
//! Nothing is computed, so the precedence of operators does not matter.

use serde_json::{Map, Number, Value};

use super::scanner::Scanner;
use super::{COMPUTED, HclError};

type Written = Result<Option<Value>, HclError>;

const OPERATORS: [&str; 13] =
    ["==", "!=", "<=", ">=", "&&", "||", "<", ">", "+", "-", "*", "/", "%"];
/// A number with more digits may lose some as a float.
const MAX_FLOAT_BYTES: usize = 17;

impl Scanner<'_> {
    /// See `Expression::outline`.
    pub(super) fn outline(&mut self) -> Result<Value, HclError> {
        let (start, first_string) = (self.next_offset(), self.strings.len());
        Ok(self.expression()?.unwrap_or_else(|| {
            let strings = self.strings[first_string..].join("\n");
            format!("{COMPUTED}{}\n{strings}", &self.text[start..self.at]).into()
        }))
    }

    pub(super) fn expression(&mut self) -> Written {
        let mut value = self.operand()?;
        loop {
            let ahead = self.ahead();
            if let Some(operator) = OPERATORS.iter().find(|it| ahead.starts_with(*it)) {
                self.take(operator.len());
            } else if self.eat("?") {
                self.nested(self.ignores_newlines, Self::expression)?;
                self.expect(":", "`:`")?;
            } else {
                return Ok(value);
            }
            self.operand()?;
            value = None;
        }
    }

    fn operand(&mut self) -> Written {
        let mut is_computed = false;
        while number_length(self.ahead()) == 0 && (self.eat("-") || self.eat("!")) {
            is_computed = true;
        }
        let value = self.term()?;
        loop {
            if !self.ahead().starts_with("...") && self.eat(".") {
                let digits = number_length(self.ahead());
                if digits > 0 {
                    self.take(digits);
                } else if !self.eat("*") && self.identifier().is_none() {
                    return Err(self.expected("the name of an attribute"));
                }
            } else if self.eat("[") {
                self.nested(true, |it| {
                    if !it.eat("*") {
                        it.expression()?;
                    }
                    it.expect("]", "`]`")
                })?;
            } else {
                return Ok(value.filter(|_| !is_computed));
            }
            is_computed = true;
        }
    }

    fn term(&mut self) -> Written {
        if let length @ 1.. = number_length(self.ahead()) {
            let range = self.take(length);
            return Ok(number(&self.text[range]));
        }
        if self.eat("\"") {
            Ok(self.string()?.map(Value::from))
        } else if self.eat("<<") {
            Ok(self.heredoc()?.map(Value::from))
        } else if self.eat("(") {
            self.nested(true, |it| {
                let value = it.expression()?;
                it.expect(")", "`)`").map(|()| value)
            })
        } else if self.eat("[") {
            self.nested(true, Self::tuple)
        } else if self.eat("{") {
            self.nested(true, Self::object)
        } else {
            self.word()
        }
    }

    /// A keyword, a name or a call.
    fn word(&mut self) -> Written {
        let range = self.identifier().ok_or_else(|| self.expected("a value"))?;
        while self.eat("::") {
            self.identifier().ok_or_else(|| self.expected("the name of a function"))?;
        }
        if self.eat("(") {
            self.has_call = true;
            let argument = |it: &mut Self| it.expression().map(|_| _ = it.eat("..."));
            return self.nested(true, |it| it.sequence(")", argument)).map(|_| None);
        }
        Ok(match &self.text[range.clone()] {
            "true" => Some(true.into()),
            "false" => Some(false.into()),
            "null" => Some(Value::Null),
            name => {
                self.names.extend(Some(range).filter(|_| !self.bound.contains(&name)));
                None
            }
        })
    }

    fn sequence<T>(
        &mut self,
        close: &str,
        item: impl Fn(&mut Self) -> Result<T, HclError>,
    ) -> Result<Vec<T>, HclError> {
        let mut items = Vec::new();
        while !self.eat(close) {
            items.push(item(self)?);
            if !self.eat(",") {
                self.expect(close, &format!("`,` or `{close}`"))?;
                break;
            }
        }
        Ok(items)
    }

    fn tuple(&mut self) -> Written {
        match self.eat_word("for") {
            true => self.for_expression("]"),
            false => Ok(Some(self.sequence("]", Self::outline)?.into())),
        }
    }

    /// Of a key that repeats, the last value wins, as in Terraform.
    fn object(&mut self) -> Written {
        if self.eat_word("for") {
            return self.for_expression("}");
        }
        self.ignores_newlines = false;
        let (mut entries, mut has_computed_key) = (Map::new(), false);
        loop {
            self.skip_lines();
            if self.eat("}") {
                return Ok((!has_computed_key).then(|| entries.into()));
            }
            let key = self.key()?;
            if !self.eat(":") {
                self.expect("=", "`=`")?;
            }
            let value = self.outline()?;
            match key {
                Some(key) => _ = entries.insert(key, value),
                None => has_computed_key = true,
            }
            if !self.eat(",") && !matches!(self.peek(), Some('\n' | '}')) {
                return Err(self.expected("`,`, `}` or the end of the line"));
            }
        }
    }

    fn key(&mut self) -> Result<Option<String>, HclError> {
        let start = self.at;
        if let Some(name) = self.identifier() {
            let ahead = self.ahead();
            if ahead.starts_with(['=', ':']) && !ahead.starts_with("==") && !ahead.starts_with("::")
            {
                return Ok(Some(self.text[name].to_owned()));
            }
        }
        self.at = start;
        Ok(match self.expression()? {
            Some(Value::String(key)) => Some(key),
            Some(Value::Number(key)) if key.is_u64() => Some(key.to_string()),
            _ => None,
        })
    }

    fn for_expression(&mut self, close: &str) -> Written {
        let outer = self.for_clause()?;
        self.expect(":", "`:`")?;
        self.expression()?;
        if close == "}" {
            self.expect("=>", "`=>`")?;
            self.expression()?;
            self.eat("...");
        }
        if self.eat_word("if") {
            self.expression()?;
        }
        self.bound.truncate(outer);
        self.expect(close, &format!("`{close}`")).map(|()| None)
    }

    /// Reads `a, b in c`, and binds those names. Gives how many were bound before.
    pub(super) fn for_clause(&mut self) -> Result<usize, HclError> {
        let mut names = Vec::from_iter(self.identifier());
        if self.eat(",") {
            names.extend(self.identifier());
        }
        if names.is_empty() || !self.eat_word("in") {
            return Err(self.expected("`for NAME in`"));
        }
        self.expression()?;
        let (outer, text) = (self.bound.len(), self.text);
        self.bound.extend(names.into_iter().map(|name| &text[name]));
        Ok(outer)
    }
}

/// The length of the number, with its sign, that `text` starts with.
fn number_length(text: &str) -> usize {
    let digits_after = |at: usize, prefixes: &[&str]| {
        let rest = prefixes.iter().find_map(|prefix| text[at..].strip_prefix(prefix))?;
        let digits = rest.bytes().take_while(u8::is_ascii_digit).count();
        (digits > 0).then_some(text.len() - rest.len() + digits)
    };
    let Some(whole) = digits_after(0, &["-", ""]) else { return 0 };
    let fraction = digits_after(whole, &["."]).unwrap_or(whole);
    digits_after(fraction, &["e+", "e-", "E+", "E-", "e", "E"]).unwrap_or(fraction)
}

/// `None` if JSON's numbers cannot hold it exactly.
fn number(text: &str) -> Option<Value> {
    let whole = |text: &str| Number::from_i128(text.parse().ok()?);
    let float = || {
        let float: f64 = text.parse().ok().filter(|_| text.len() <= MAX_FLOAT_BYTES)?;
        whole(&float.to_string()).or(Number::from_f64(float))
    };
    whole(text).or_else(float).map(Value::Number)
}
