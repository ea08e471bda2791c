//! What a new column holds in the rows that were already there, written as Debezium would write it.

use arrow::datatypes::DataType;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use chrono::{NaiveTime, Timelike};
use datafusion::sql::sqlparser::ast::{Expr, UnaryOperator, Value};
use datafusion::sql::sqlparser::tokenizer::Token;

use super::{Database, Ddl, Parsed, Words};
use crate::change::number::{Number, integer};
use crate::change::time::{self, Unit};
use crate::change::types::{self, DECIMAL_DIGITS_MAX};
use crate::config::DecimalText;
use crate::format::Fill;
use crate::format::typing::{Kind, Reading};

pub struct Definition {
    /// The first word of the type, in capitals.
    type_name: String,
    /// What is in the type's brackets: its sizes, or an enum's members.
    arguments: Vec<String>,
    is_required: bool,
    default: Default,
}

enum Default {
    None,
    /// A number or a string, and which.
    Constant(Kind, String),
    /// By a function, a counter or a formula.
    Computed,
}

impl Words {
    /// Reads a column's type and options, which follow its name.
    pub(super) fn definition(&mut self) -> Parsed<Definition> {
        let is_formula = self.take_any(&["AS", "GENERATED"]);
        self.take("NATIONAL");
        let type_name = if is_formula { String::new() } else { self.name()?.to_uppercase() };
        let default = if is_formula || type_name == "SERIAL" { Default::Computed } else { Default::None };
        let mut definition = Definition { type_name, arguments: Vec::new(), is_required: false, default };
        if self.take("VARYING") {
            "VARCHAR".clone_into(&mut definition.type_name);
        }
        let argument = |token| match token {
            Token::Number(text, _) | Token::SingleQuotedString(text) | Token::DoubleQuotedString(text) => Some(text),
            _ => None,
        };
        definition.arguments = self.bracketed().into_iter().flatten().filter_map(argument).collect();
        while self.parser.peek_token_ref().token != Token::EOF {
            if self.take_any(&["NOT NULL", "PRIMARY KEY"]) {
                definition.is_required = true;
            } else if self.take_any(&["AUTO_INCREMENT", "GENERATED", "AS", "IDENTITY", "SERIAL DEFAULT VALUE"]) {
                definition.default = Default::Computed;
                break;
            } else if self.take_any(&["DEFAULT ON NULL", "DEFAULT"]) {
                definition.default = self.default();
            } else if !self.take("SET DEFAULT") && self.bracketed().is_none() {
                self.parser.advance_token();
            }
        }
        Ok(definition)
    }

    fn default(&mut self) -> Default {
        // Left to the parser, `0 NOT NULL` would be one expression.
        let first = self.parser.parse_prefix();
        let is_whole = matches!(self.parser.peek_token_ref().token, Token::Word(_) | Token::EOF);
        first.ok().filter(|_| is_whole).map_or(Default::Computed, constant)
    }
}

fn constant(expression: Expr) -> Default {
    match expression {
        Expr::Nested(inner)
        | Expr::Prefixed { value: inner, .. }
        | Expr::UnaryOp { op: UnaryOperator::Plus, expr: inner } => constant(*inner),
        Expr::UnaryOp { op: UnaryOperator::Minus, expr } => match constant(*expr) {
            Default::Constant(Kind::Number, digits) => Default::Constant(Kind::Number, format!("-{digits}")),
            _ => Default::Computed,
        },
        Expr::Value(value) => match value.value {
            Value::Null => Default::None,
            Value::Number(digits, _) => Default::Constant(Kind::Number, digits),
            Value::Boolean(flag) => Default::Constant(Kind::Number, u8::from(flag).to_string()),
            Value::SingleQuotedByteStringLiteral(bits) => u64::from_str_radix(&bits, 2)
                .map_or(Default::Computed, |number| Default::Constant(Kind::Bytes, number.to_string())),
            Value::SingleQuotedString(text) | Value::DoubleQuotedString(text) | Value::NationalStringLiteral(text) => {
                Default::Constant(Kind::Text, text)
            }
            _ => Default::Computed,
        },
        _ => Default::Computed,
    }
}

impl Ddl {
    /// The fill of a column that comes described in parts, with no statement.
    pub fn fill_of_parts(self, name: &str, data_type: &str, is_required: bool, default: Option<&str>) -> Fill {
        let null = if is_required { "NOT NULL" } else { "" };
        let sql = format!("{data_type} {null} DEFAULT {}", default.unwrap_or("NULL"));
        let definition = self.tokens(&sql).and_then(|tokens| self.words(&tokens).definition().ok());
        definition.map_or(Fill::Unknown, |definition| definition.fill(name, self))
    }
}

impl Definition {
    pub fn fill(&self, name: &str, ddl: Ddl) -> Fill {
        let written = match (&self.default, ddl.database) {
            (Default::Computed, _) => None,
            (Default::None, _) if !self.is_required => return Fill::Null,
            (Default::None, Database::MySql) => self.implicit_default().map(|text| (Kind::Text, text)),
            (Default::None, _) => None,
            // Old rows get the default only if the statement said WITH VALUES.
            (Default::Constant(..), Database::SqlServer) if !self.is_required => None,
            (Default::Constant(_, text), Database::Oracle) if text.is_empty() => return Fill::Null,
            (Default::Constant(kind, text), _) => Some((*kind, text.as_str())),
        };
        match written {
            Some((_, text)) if self.is_time() && (text == "0" || time::is_zero_date(text)) => Fill::Null,
            Some((kind, text)) => {
                self.value(kind, text, ddl.database).map_or(Fill::Unknown, |(kind, text, reading)| {
                    Fill::of_cell(name, kind, &text, reading.filter(|_| ddl.has_schemas))
                })
            }
            None => Fill::Unknown,
        }
    }

    fn is_time(&self) -> bool {
        matches!(self.type_name.as_str(), "DATE" | "DATETIME" | "TIMESTAMP")
    }

    fn is_text(&self) -> bool {
        ["CHAR", "CHAR2", "CHARACTER", "TEXT", "CLOB"].iter().any(|end| self.type_name.ends_with(end))
    }

    /// What MySQL puts in a NOT NULL column that has no default.
    fn implicit_default(&self) -> Option<&str> {
        match self.type_name.as_str() {
            "ENUM" => self.arguments.first().map(String::as_str),
            "JSON" => Some("null"),
            "TIME" => Some("00:00:00"),
            // The time of the statement or the zero date, as the server is set.
            "TIMESTAMP" => None,
            name if self.is_text() || matches!(name, "SET" | "VARBINARY") || name.ends_with("BLOB") => Some(""),
            _ => Some("0"),
        }
    }

    fn size(&self, place: usize) -> Option<u8> {
        self.arguments.get(place)?.parse().ok()
    }

    /// `None` where the database would round or convert the constant by rules or settings of its own.
    fn value(&self, kind: Kind, text: &str, database: Database) -> Option<(Kind, String, Option<Reading>)> {
        let count = |count: i64, reading| Some((Kind::Number, count.to_string(), reading));
        let number = |reading| Some((Kind::Number, Number::parse(text)?.canonical(), reading));
        let string = |text: &str| Some((Kind::Text, text.to_owned(), None));
        let flag = || Some((Kind::Boolean, ["false", "true"].get(text.parse::<usize>().ok()?)?.to_string(), None));
        match (self.type_name.as_str(), database) {
            ("BOOL" | "BOOLEAN", _) => flag(),
            ("BIT", _) if self.size(0).unwrap_or(1) == 1 => flag(),
            ("BIT", _) => {
                let (bytes, length) = (text.parse::<u64>().ok()?.to_le_bytes(), self.size(0)?.into());
                let little_endian = BASE64_STANDARD.encode(bytes.get(..usize::div_ceil(length, 8))?);
                Some((Kind::Text, little_endian, Some(Reading::Bits(length))))
            }
            ("TINYINT" | "SMALLINT" | "MEDIUMINT" | "INT" | "INTEGER" | "BIGINT", _) => {
                Number::parse(text)?.unscaled(20, 0).and(number(None))
            }
            ("YEAR", _) => count(integer(text).filter(|year| *year > 99)?, None),
            ("NUMBER", _) if self.arguments.is_empty() => number(None),
            ("DECIMAL" | "NUMERIC" | "DEC" | "FIXED" | "NUMBER", _) => {
                let (precision, scale) = (self.size(0).unwrap_or(10), self.size(1).unwrap_or(0));
                let precision = precision.clamp(1, DECIMAL_DIGITS_MAX);
                Number::parse(text)?.unscaled(precision, scale)?;
                // Debezium sends Oracle's whole numbers as integers.
                let reading = Reading::Decimal(precision, scale, Some(DecimalText::Digits));
                number((scale > 0 || database != Database::Oracle).then_some(reading))
            }
            ("FLOAT" | "DOUBLE" | "REAL" | "BINARY_FLOAT" | "BINARY_DOUBLE" | "MONEY" | "SMALLMONEY", _) => {
                number(None)
            }
            ("DATE", Database::MySql | Database::SqlServer) => count(
                time::parse(text, time::UTC)?.micros / time::DAY,
                Some(Reading::Counted(DataType::Date32, Unit::Days)),
            ),
            ("DATETIME", Database::MySql) => {
                let micros = time::parse(text, time::UTC)?.micros;
                let (own, unit) = match self.size(0) {
                    Some(4..) => (micros, Unit::Micros),
                    _ => (micros.div_euclid(1000), Unit::Millis),
                };
                count(own, Some(Reading::Counted(types::timestamp(), unit)))
            }
            ("TIME", Database::MySql) => {
                let clock: NaiveTime = text.parse().ok()?;
                let micros =
                    i64::from(clock.num_seconds_from_midnight()) * time::SECOND + i64::from(clock.nanosecond() / 1000);
                count(micros, Some(Reading::TimeOfDay(Unit::Micros)))
            }
            _ if kind == Kind::Bytes => None,
            ("ENUM", _) => {
                string(self.arguments.iter().find(|own| kind == Kind::Text && own.eq_ignore_ascii_case(text))?)
            }
            ("SET", _) => {
                let is_chosen = |own: &&str| text.split(',').any(|chosen| chosen.eq_ignore_ascii_case(own));
                let members: Vec<&str> = self.arguments.iter().map(String::as_str).filter(is_chosen).collect();
                string(&members.join(",")).filter(|_| kind == Kind::Text)
            }
            ("CHAR" | "NCHAR" | "CHARACTER", Database::MySql) => string(text.trim_end_matches(' ')),
            ("CHAR" | "NCHAR" | "CHARACTER", _) => {
                let width = self.arguments.first().map_or(Some(1), |size| size.parse::<u16>().ok())?.into();
                string(&format!("{text:width$}"))
            }
            // MySQL prints any other document in its own way.
            ("JSON", _) if matches!(text, "null" | "{}" | "[]") => string(text),
            (name, _) if name == "VARBINARY" || name.ends_with("BLOB") => {
                (database == Database::MySql).then(|| (Kind::Text, BASE64_STANDARD.encode(text), Some(Reading::Base64)))
            }
            _ if self.is_text() => string(text),
            _ => None,
        }
    }
}
