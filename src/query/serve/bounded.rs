//! Functions that make a value of any size on request. The memory pool never sees what they allocate, so
//! they are checked against the client's budget first.

use std::sync::Arc;

use arrow::array::AsArray;
use arrow::compute::cast;
use arrow::datatypes::{DataType, Int64Type};
use datafusion::common::resources_err;
use datafusion::error::Result as SqlResult;
use datafusion::logical_expr::{ColumnarValue, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature};
use datafusion::prelude::SessionContext;

/// The second argument of each is a count.
const COUNTED: [&str; 5] = ["repeat", "lpad", "rpad", "array_repeat", "array_resize"];
/// These make a whole series as one value. The table functions of the same names stream it, and stay.
const REMOVED: [&str; 2] = ["range", "generate_series"];

pub fn register(context: &SessionContext, bytes_max: usize) {
    let known = context.state().scalar_functions().clone();
    for inner in COUNTED.iter().filter_map(|name| known.get(*name)) {
        context.register_udf(ScalarUDF::from(Bounded { inner: inner.clone(), bytes_max }));
    }
    REMOVED.iter().for_each(|name| context.deregister_udf(name));
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Bounded {
    inner: Arc<ScalarUDF>,
    bytes_max: usize,
}

impl Bounded {
    /// About how many bytes the call would make.
    fn demand(&self, call: &ScalarFunctionArgs) -> SqlResult<f64> {
        let [item, count, ..] = &call.args[..] else { return Ok(0.0) };
        let counts = cast(&count.to_array(call.number_rows)?, &DataType::Int64)?;
        let count: f64 = counts.as_primitive::<Int64Type>().iter().flatten().map(|count| count.max(0) as f64).sum();
        let item_bytes = match item {
            _ if self.name().ends_with("pad") => 1,
            ColumnarValue::Scalar(value) => value.try_as_str().flatten().map_or_else(|| value.size(), str::len),
            ColumnarValue::Array(values) => values.get_buffer_memory_size() / values.len().max(1),
        };
        Ok(count * item_bytes.max(1) as f64)
    }
}

impl ScalarUDFImpl for Bounded {
    fn name(&self) -> &str {
        self.inner.name()
    }

    fn aliases(&self) -> &[String] {
        self.inner.aliases()
    }

    fn signature(&self) -> &Signature {
        self.inner.signature()
    }

    fn coerce_types(&self, arguments: &[DataType]) -> SqlResult<Vec<DataType>> {
        self.inner.coerce_types(arguments)
    }

    fn return_type(&self, arguments: &[DataType]) -> SqlResult<DataType> {
        self.inner.return_type(arguments)
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> SqlResult<ColumnarValue> {
        if self.demand(&call)? > self.bytes_max as f64 {
            return resources_err!("`{}` would need more memory than a query may use", self.name());
        }
        self.inner.invoke_with_args(call)
    }
}
