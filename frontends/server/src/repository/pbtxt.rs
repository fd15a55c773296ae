//! Reads protobuf's text format, with no schema.

use infermux_types::text::quote_line;

const DEEPEST: usize = 32;

#[derive(Debug, PartialEq)]
pub(super) enum Value {
    /// A string, a number or a name.
    Scalar(String),
    Message(Fields),
}

/// In the file's order. A list gives one field for each of its items.
pub(super) type Fields = Vec<(String, Value)>;

struct Parser<'a> {
    rest: &'a str,
}

/// The error quotes the line at fault.
pub(super) fn parse(text: &str) -> Result<Fields, String> {
    let mut parser = Parser { rest: text };
    parser
        .fields(None, 0)
        .map_err(|problem| quote_line(text, text.trim_end().len().min(text.len() - parser.rest.len()), problem))
}

impl Parser<'_> {
    /// The next character that is not space or a comment.
    fn peek(&mut self) -> Option<char> {
        loop {
            self.rest = self.rest.trim_start();
            let Some(comment) = self.rest.strip_prefix('#') else { return self.rest.chars().next() };
            self.rest = comment.trim_start_matches(|c| c != '\n' && c != '\r');
        }
    }

    fn eat(&mut self, wanted: char) -> bool {
        let is_there = self.peek() == Some(wanted);
        self.rest = &self.rest[usize::from(is_there)..];
        is_there
    }

    fn fields(&mut self, close: Option<char>, depth: usize) -> Result<Fields, String> {
        let mut fields = Fields::new();
        while !close.is_some_and(|close| self.eat(close)) {
            if self.peek().is_none() {
                return close.map_or(Ok(fields), |close| Err(format!("a `{close}` is missing")));
            }
            let name = self.word().ok_or("a field's name was expected")?;
            self.eat(':');
            if self.eat('[') {
                while !self.eat(']') {
                    fields.push((name.clone(), self.value(depth)?));
                    if !self.eat(',') && self.peek() != Some(']') {
                        return Err("a `,` or a `]` was expected".into());
                    }
                }
            } else {
                fields.push((name, self.value(depth)?));
            }
            let _separator = self.eat(',') || self.eat(';');
        }
        Ok(fields)
    }

    fn value(&mut self, depth: usize) -> Result<Value, String> {
        match self.peek() {
            Some('{' | '<') if depth == DEEPEST => Err("it is nested too deeply".into()),
            Some(open @ ('{' | '<')) => {
                self.eat(open);
                self.fields(Some(if open == '{' { '}' } else { '>' }), depth + 1).map(Value::Message)
            }
            Some('"' | '\'') => {
                let mut bytes = Vec::new();
                // Strings that stand side by side are one.
                while let Some(quote @ ('"' | '\'')) = self.peek() {
                    self.eat(quote);
                    self.string(quote, &mut bytes)?;
                }
                Ok(Value::Scalar(String::from_utf8_lossy(&bytes).into()))
            }
            _ => self.word().map(Value::Scalar).ok_or_else(|| "a value was expected".into()),
        }
    }

    fn word(&mut self) -> Option<String> {
        let after = self.rest.trim_start_matches(|c: char| c.is_ascii_alphanumeric() || "_.+-".contains(c));
        let word = &self.rest[..self.rest.len() - after.len()];
        self.rest = after;
        (!word.is_empty()).then(|| word.into())
    }

    /// From after the opening quote.
    fn string(&mut self, quote: char, bytes: &mut Vec<u8>) -> Result<(), String> {
        loop {
            let end = self.rest.find([quote, '\\', '\n']).filter(|&end| !self.rest[end..].starts_with('\n'));
            let (plain, after) = self.rest.split_at(end.ok_or("a string does not end on its line")?);
            bytes.extend(plain.as_bytes());
            self.rest = &after[1..];
            if after.starts_with(quote) {
                return Ok(());
            }
            self.escape(bytes).ok_or("a string has an unknown escape")?;
        }
    }

    /// From after the backslash.
    fn escape(&mut self, bytes: &mut Vec<u8>) -> Option<()> {
        let first = self.rest.chars().next()?;
        let (skipped, radix, most) = match first {
            '0'..='7' => (0, 8, 3),
            'x' => (1, 16, 2),
            'u' => (1, 16, 4),
            'U' => (1, 16, 8),
            _ => {
                bytes.push(b"\x07\x08\x0c\n\r\t\x0b?\\'\""["abfnrtv?\\'\"".find(first)?]);
                self.rest = &self.rest[1..];
                return Some(());
            }
        };
        let digits = &self.rest[skipped..];
        let (digits, after) = digits.split_at(digits.chars().take(most).take_while(|c| c.is_digit(radix)).count());
        let number = u32::from_str_radix(digits, radix).ok()?;
        match first {
            'u' | 'U' => bytes.extend(char::from_u32(number)?.to_string().bytes()),
            _ => bytes.push(number.try_into().ok()?),
        }
        self.rest = after;
        Some(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_spelling_gives_the_same_fields() {
        let plain = parse("a: \"é\\\"\"\nb { c: 1 c: -2 }\nb { }").unwrap();
        assert_eq!(plain[0], ("a".into(), Value::Scalar("é\"".into())));
        for text in [
            "a:'\\303\\xa9' \"\\\"\"; # b: {\r\n b [ < c: [1, -2] >, {d: []} ],",
            "a: '\\u00e9\"' b: { c: [ 1, -2, ] } b: <>",
        ] {
            assert_eq!(parse(text).unwrap(), plain, "{text}");
        }
    }

    #[test]
    fn an_error_names_its_line() {
        assert_eq!(parse("a: 1\nb: [1 2]\n").unwrap_err(), "line 2, `b: [1 2]`: a `,` or a `]` was expected");
        assert_eq!(parse("a {\n b: 1\n").unwrap_err(), "line 2, `b: 1`: a `}` is missing");
        assert!(parse(&"a {".repeat(100_000)).unwrap_err().ends_with("nested too deeply"));
    }
}
