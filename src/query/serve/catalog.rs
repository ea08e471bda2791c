//! `pg_catalog`, and the functions that drivers expect beside it.

use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion::common::ScalarValue;
use datafusion::logical_expr::{ColumnarValue, ScalarUDF, Signature, SimpleScalarUDF, Volatility, create_udf};
use datafusion::prelude::SessionContext;
use datafusion_postgres::datafusion_pg_catalog::pg_catalog::context::EmptyContextProvider;
use datafusion_postgres::datafusion_pg_catalog::setup_pg_catalog;

use super::settings::{self, SERVER_VERSION};
use crate::query::CATALOG;
use crate::{Error, Result};

pub fn register(context: &SessionContext) -> Result<()> {
    setup_pg_catalog(context, CATALOG, EmptyContextProvider).map_err(|error| *error)?;
    let version = format!("PostgreSQL {SERVER_VERSION} (Siltline {})", env!("CARGO_PKG_VERSION"));
    context.register_udf(constant("version", Signature::nullary(Volatility::Stable), version.into()));
    // No object has a comment or a sequence, and every built-in one is visible.
    let (none, any) = (ScalarValue::Utf8(None), Signature::variadic_any(Volatility::Stable));
    for name in [
        "obj_description",
        "col_description",
        "shobj_description",
        "pg_get_serial_sequence",
        "pg_get_indexdef",
        "pg_get_constraintdef",
    ] {
        context.register_udf(constant(name, any.clone(), none.clone()));
    }
    for name in ["pg_type_is_visible", "pg_collation_is_visible", "pg_function_is_visible"] {
        context.register_udf(constant(name, any.clone(), true.into()));
    }
    // Drivers call this to look for extensions.
    context.register_udf(constant("to_regtype", any, ScalarValue::Int32(None)));
    let setting = Arc::new(|arguments: &[ColumnarValue]| match arguments {
        [ColumnarValue::Scalar(ScalarValue::Utf8(Some(name)))] => {
            Ok(ColumnarValue::Scalar(settings::default_of(name)?.into()))
        }
        _ => Err(Error::input("`current_setting` takes a setting's name in quotes").into()),
    });
    context.register_udf(create_udf(
        "current_setting",
        vec![DataType::Utf8],
        DataType::Utf8,
        Volatility::Stable,
        setting,
    ));
    Ok(())
}

fn constant(name: &str, signature: Signature, value: ScalarValue) -> ScalarUDF {
    let data_type = value.data_type();
    let answer = Arc::new(move |_: &[ColumnarValue]| Ok(ColumnarValue::Scalar(value.clone())));
    SimpleScalarUDF::new_with_signature(name, signature, data_type, answer).into()
}
