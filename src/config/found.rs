//! The name of a table that a source's `tables` takes without its being listed.

use super::FormatName;

/// Far below any file system's limit for a folder's name.
const NAME_CHARS_MAX: usize = 60;
const DEFAULT_SCHEMAS: [&str; 2] = ["public", "dbo"];

/// How a table with no `from` knows its events in a source that has `tables`.
#[derive(Clone, Debug)]
pub struct ByName {
    pub format: FormatName,
    /// The source table under which it was found.
    pub origin: Option<String>,
}

/// `shop.public.Orders` is `orders`, and `shop.sales.orders` is `sales_orders`. The result is safe as a folder's name.
pub fn found_name(origin: &str, format: FormatName) -> String {
    let starts_with_database = matches!(format, FormatName::Debezium | FormatName::Mongodb);
    let (schema, table) = match origin.splitn(3, '.').collect::<Vec<_>>()[..] {
        [_, schema, table] if format != FormatName::Mongodb => (Some(schema), table),
        [schema, table] if !starts_with_database => (Some(schema), table),
        _ => (None, origin.split_once('.').map_or(origin, |(_, table)| table)),
    };
    let schema = schema.filter(|schema| !DEFAULT_SCHEMAS.iter().any(|default| schema.eq_ignore_ascii_case(default)));
    let name = schema.map_or(table.to_owned(), |schema| format!("{schema}_{table}")).to_lowercase();
    let plain = name.chars().map(|c| if c.is_alphanumeric() { c } else { '_' }).take(NAME_CHARS_MAX);
    plain.chain(name.is_empty().then_some('_')).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_has_its_schema_unless_that_is_the_default() {
        let cases = [
            ("shop.public.Orders", FormatName::Debezium, "orders"),
            ("shop.sales.orders", FormatName::Debezium, "sales_orders"),
            ("shop.orders", FormatName::Debezium, "orders"),
            ("shop.fs.files", FormatName::Mongodb, "fs_files"),
            ("DBO.Order Lines", FormatName::Dms, "order_lines"),
            ("sales.orders", FormatName::Wal2json, "sales_orders"),
            ("shop.public.../x", FormatName::Debezium, "___x"),
            ("orders", FormatName::Audit, "orders"),
        ];
        for (origin, format, name) in cases {
            assert_eq!(found_name(origin, format), name);
        }
    }
}
