//! Kafka, as librdkafka's mock cluster speaks it, and a schema registry that answers as Confluent's does.

use std::io::Read;
use std::time::Duration;

use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::message::{Header, OwnedHeaders};
use rdkafka::mocking::MockCluster;
use rdkafka::producer::{BaseProducer, BaseRecord, DefaultProducerContext, Producer};
use rdkafka::{ClientConfig, Offset, TopicPartitionList};
use serde_json::{Value, json};

use super::{Killer, commits, configure, project};
use crate::support::{Sandbox, events};

const WAIT: Duration = Duration::from_secs(30);
const DEBEZIUM: &str = "format = 'debezium'\ntopics = 'orders'";

struct Kafka {
    producer: BaseProducer,
    cluster: MockCluster<'static, DefaultProducerContext>,
}

impl Kafka {
    /// With one topic, `orders`.
    fn new(partitions: i32) -> Self {
        let cluster = MockCluster::new(1).unwrap();
        cluster.create_topic("orders", partitions, 1).unwrap();
        let producer = ClientConfig::new().set("bootstrap.servers", cluster.bootstrap_servers()).create().unwrap();
        Self { producer, cluster }
    }

    fn source(&self, settings: &str) -> String {
        format!("url = 'kafka://{}'\n{settings}", self.cluster.bootstrap_servers())
    }

    fn send(&self, record: BaseRecord<'_, [u8], [u8]>) {
        self.producer.send(record).map_err(|(error, _)| error).unwrap();
        self.producer.flush(WAIT).unwrap();
    }

    fn put(&self, value: impl AsRef<[u8]>) {
        self.send(BaseRecord::to("orders").partition(0).payload(value.as_ref()));
    }

    fn play(&self, topic: &str, partition: i32, story: &str) {
        for event in events(story) {
            self.send(BaseRecord::to(topic).partition(partition).payload(format!("{event:#}").as_bytes()));
        }
    }
}

fn synced(silt: &Sandbox) -> Vec<String> {
    silt.run(&["sync"]);
    silt.sql("SELECT id, v FROM orders ORDER BY id")
}

#[test]
fn a_recorded_stream_dealt_over_partitions_survives_kills_and_an_outage() {
    let (kafka, folder) = (Kafka::new(5), concat!(env!("CARGO_MANIFEST_DIR"), "/tests/recorded"));
    let (table, mut recorded) = ("from = 'public.orders'\nkey = 'id'\nhistory = true", String::new());
    let packed = std::fs::File::open(format!("{folder}/pg_orders.jsonl.gz")).unwrap();
    flate2::read::GzDecoder::new(packed).read_to_string(&mut recorded).unwrap();
    let (silt, lines) = (project(&kafka.source(DEBEZIUM), table), recorded.lines().collect::<Vec<_>>());
    let mut random = fastrand::Rng::with_seed(1);
    let mut killer = Killer::default();
    for (round, some) in lines.chunks(lines.len() / 20).enumerate() {
        for line in some {
            let value = line.rsplit('\t').next().unwrap().as_bytes();
            let record = BaseRecord::<[u8], _>::to("orders").partition(random.i32(0..5));
            kafka.producer.send(if value == b"null" { record } else { record.payload(value) }).unwrap();
        }
        kafka.producer.flush(WAIT).unwrap();
        if round == 5 {
            kafka.cluster.broker_down(1).unwrap();
        }
        killer.sync(&silt);
        kafka.cluster.broker_up(1).unwrap();
    }
    silt.run(&["sync"]);
    silt.run(&["verify", "--against", &format!("{folder}/pg_orders.csv")]);
    let from_file = Sandbox::new("format = 'debezium'", table);
    from_file.write("inbox/events.jsonl", &recorded);
    from_file.run(&["sync"]);
    for query in [
        "SELECT count(*) FROM raw.orders",
        "SELECT id, status, qty, _position, _end_position FROM history.orders ORDER BY 1, 4",
    ] {
        assert_eq!(silt.sql(query), from_file.sql(query));
    }
}

#[test]
fn every_compression_is_read() {
    let mut kafka = Kafka::new(1);
    for (id, codec) in ["gzip", "snappy", "lz4", "zstd"].into_iter().enumerate() {
        let mut config = ClientConfig::new();
        config.set("bootstrap.servers", kafka.cluster.bootstrap_servers()).set("compression.type", codec);
        kafka.producer = config.create().unwrap();
        // A batch that packing does not shrink is sent as it is.
        kafka.play("orders", 0, &format!("c({id},{codec},{})@{id}", "x".repeat(1000)));
    }
    assert_eq!(synced(&project(&kafka.source(DEBEZIUM), "key = 'id'")), ["0,gzip", "1,snappy", "2,lz4", "3,zstd"]);
}

#[test]
fn patterns_find_later_topics_and_offsets_reach_the_group() {
    let kafka = Kafka::new(2);
    let silt = project(&kafka.source("format = 'debezium'\ntopics = 'ord*'"), "key = 'id'");
    kafka.play("orders", 1, "c(1,a)@1 u(1,b)@2");
    assert_eq!(synced(&silt), ["1,b"]);
    let before = commits(&silt);
    assert_eq!((synced(&silt).len(), commits(&silt)), (1, before));
    for topic in ["orders_eu", "other"] {
        kafka.cluster.create_topic(topic, 1, 1).unwrap();
    }
    kafka.play("orders_eu", 0, "c(2,c)@3");
    kafka.play("other", 0, "c(3,d)@4");
    kafka.play("orders", 0, "c(4,e)@5");
    assert_eq!(synced(&silt), ["1,b", "2,c", "4,e"]);
    let mut config = ClientConfig::new();
    let monitor: BaseConsumer = config
        .set("bootstrap.servers", kafka.cluster.bootstrap_servers())
        .set("group.id", "silt-shop")
        .create()
        .unwrap();
    let mut asked = TopicPartitionList::new();
    asked.add_partition("orders", 1);
    assert_eq!(monitor.committed_offsets(asked, WAIT).unwrap().elements()[0].offset(), Offset::Offset(2));
}

#[test]
fn tombstones_delete_and_metadata_is_there_for_the_asking() {
    let kafka = Kafka::new(1);
    let silt = project(&kafka.source("format = 'rows'\ntopics = 'orders'"), "key = 'id'");
    let message = |key: &'static str| BaseRecord::to("orders").key(key.as_bytes());
    let headers = OwnedHeaders::new().insert(Header { key: "by", value: Some("ann") });
    kafka.send(message(r#"{"id":1}"#).payload(&br#"{"id":1,"v":"a"}"#[..]));
    kafka.send(message("[not json").payload(&br#"{"id":2,"v":"b"}"#[..]).headers(headers));
    kafka.send(message(r#"{"id":1}"#));
    silt.fails(&["sync"], 1, &["orders/0:2", "op = \"_kafka_op\""]);
    let source = kafka.source("format = 'rows'\ntopics = 'orders'\nop = '_kafka_op'\nposition = '_kafka_offset'");
    configure(&silt, &source, "key = 'id'\ntypes = { _kafka_headers = 'json', _kafka_key = 'text' }");
    assert_eq!(synced(&silt), ["2,b"]);
    let row = silt.sql("SELECT _kafka_offset, _kafka_key, json_get_str(_kafka_headers, 'by') FROM orders");
    assert_eq!(row, ["1,[not json,ann"]);
}

#[test]
fn a_tombstone_deletes_where_it_is_the_only_sign_of_a_delete() {
    let kafka = Kafka::new(1);
    let silt = project(&kafka.source(DEBEZIUM), "key = 'id'");
    let message = |key: &'static str| BaseRecord::to("orders").key(key.as_bytes());
    kafka.send(message(r#"{"id":1}"#).payload(&br#"{"id":1,"v":"a","__op":"c"}"#[..]));
    kafka.send(message(r#"{"id":2}"#).payload(&br#"{"id":2,"v":"b","__op":"c"}"#[..]));
    assert_eq!(synced(&silt), ["1,a", "2,b"]);
    kafka.send(message(r#"{"id":1}"#));
    assert_eq!(synced(&silt), ["2,b"]);
    kafka.send(message("2"));
    silt.fails(&["sync"], 1, &["orders/0:3", "tombstone"]);
}

#[test]
fn a_bad_message_is_named_by_its_offset() {
    for bad in [&b"{\"op\":"[..], b"", b"[1,2]", b"{\"a\":\"\xff\"}", b"\0\0\0\0\x01abc"] {
        let kafka = Kafka::new(1);
        kafka.play("orders", 0, "c(1,a)@1");
        kafka.send(BaseRecord::to("orders"));
        kafka.put(bad);
        kafka.play("orders", 0, "c(2,b)@2");
        project(&kafka.source(DEBEZIUM), "key = 'id'").fails(&["sync"], 1, &["orders/0:2"]);
    }
}

#[test]
fn retention_that_outran_us_stops_the_table() {
    let kafka = Kafka::new(1);
    let silt = project(&kafka.source(DEBEZIUM), "key = 'id'");
    kafka.play("orders", 0, "c(1,a)@1");
    synced(&silt);
    // The mock keeps about five megabytes of a partition.
    (0..8).for_each(|_| kafka.put(format!("null{}", " ".repeat(900_000))));
    kafka.play("orders", 0, "c(2,b)@2");
    silt.fails(&["sync"], 1, &["orders/0: Kafka dropped offsets 1 to", "silt resync --table orders"]);
    configure(&silt, &kafka.source(&format!("{DEBEZIUM}\non_gap = 'report'")), "key = 'id'");
    assert_eq!(synced(&silt), ["1,a", "2,b"]);
    project(&kafka.source(DEBEZIUM), "key = 'id'").fails(&["sync"], 0, &["had already dropped its oldest"]);
}

#[test]
fn a_recreated_topic_stops_the_table_and_a_new_partition_does_not() {
    let (old, new, wider) = (Kafka::new(1), Kafka::new(1), Kafka::new(2));
    let silt = project(&old.source(DEBEZIUM), "key = 'id'");
    for kafka in [&old, &wider] {
        let event = events("c(1,a)@1")[0].to_string();
        kafka.send(BaseRecord::to("orders").partition(0).payload(event.as_bytes()).timestamp(1000));
    }
    synced(&silt);
    configure(&silt, &new.source(DEBEZIUM), "key = 'id'");
    silt.fails(&["sync"], 1, &["recreated", "silt resync --table orders"]);
    new.play("orders", 0, "c(2,b)@2 c(3,c)@3");
    silt.fails(&["sync"], 1, &["recreated"]);
    configure(&silt, &wider.source(DEBEZIUM), "key = 'id'");
    wider.play("orders", 1, "c(4,d)@4");
    assert_eq!(synced(&silt), ["1,a", "4,d"]);
}

#[test]
fn a_missing_topic_and_a_bad_setting_are_named_without_secrets() {
    let kafka = Kafka::new(1);
    project(&kafka.source("format = 'rows'\ntopics = 'ordres'"), "key = 'id'").fails(
        &["sync"],
        1,
        &["did you mean `orders`?"],
    );
    let silt = project(&kafka.source(&format!("{DEBEZIUM}\nconnection = {{ 'sasl.pasword' = 'hush' }}")), "key = 'id'");
    assert!(!silt.fails(&["sync"], 2, &["sasl.pasword"]).contains("hush"));
}

/// Serves one schema, as id 7 and under a GUID, to the user `me`. Returns its address.
fn registry(schema: &Value) -> String {
    let (server, answer) = (tiny_http::Server::http("127.0.0.1:0").unwrap(), json!({ "schema": schema.to_string() }));
    let address = server.server_addr().to_string();
    std::thread::spawn(move || {
        for request in server.incoming_requests() {
            let known = request.headers().iter().any(|header| header.value == "Basic bWU6aHVzaA==");
            let (status, body) = match request.url() {
                _ if !known => (401, json!({ "error_code": 401, "message": "Unauthorized" })),
                "/schemas/ids/7" | "/schemas/guids/01010101-0101-0101-0101-010101010101" => (200, answer.clone()),
                _ => (404, json!({ "error_code": 40403, "message": "Schema not found" })),
            };
            request.respond(tiny_http::Response::from_string(body.to_string()).with_status_code(status)).unwrap();
        }
    });
    address
}

#[test]
fn avro_is_read_in_each_framing_with_the_registrys_types() {
    let row = json!({ "type": "record", "name": "Value", "fields": [
        { "name": "id", "type": "int" },
        { "name": "v", "type": { "type": "bytes", "logicalType": "decimal", "precision": 6, "scale": 2 } },
        { "name": "at", "type": { "type": "long", "connect.name": "io.debezium.time.MicroTimestamp" } },
    ]});
    let source = json!({ "type": "record", "name": "Source", "fields": [{ "name": "lsn", "type": "long" }] });
    let schema = json!({ "type": "record", "name": "Envelope", "fields": [
        { "name": "before", "type": ["null", row] }, { "name": "after", "type": ["null", "Value"] },
        { "name": "source", "type": source }, { "name": "op", "type": "string" },
    ]});
    // No `before`; an `after` of the id, 1050 unscaled, and one microsecond; the position; and "c".
    let datum = |id: u8| [0, 2, 2 * id, 4, 0x04, 0x1a, 2, 2 * id, 2, b'c'];
    let (kafka, address) = (Kafka::new(1), registry(&schema));
    kafka.put([&[0, 0, 0, 0, 7][..], &datum(1)].concat());
    kafka.put([&[1; 17][..], &datum(2)].concat());
    let header = OwnedHeaders::new().insert(Header { key: "__value_schema_id", value: Some(&[1_u8; 17][..]) });
    kafka.send(BaseRecord::to("orders").payload(&datum(3)[..]).headers(header));
    let source = |password| kafka.source(&format!("{DEBEZIUM}\nschema_registry = 'http://me:{password}@{address}'"));
    let silt = project(&source("wrong"), "key = 'id'");
    assert!(!silt.fails(&["sync"], 1, &["401"]).contains("wrong"));
    configure(&silt, &source("hush"), "key = 'id'");
    assert_eq!(synced(&silt), ["1,10.50", "2,10.50", "3,10.50"]);
    assert_eq!(silt.sql("SELECT DISTINCT at FROM orders"), ["1970-01-01T00:00:00.000001"]);
    kafka.put([&[0, 0, 0, 0, 8][..], &datum(4)].concat());
    silt.fails(&["sync"], 1, &["orders/0:3", "has no schema 8"]);
}

#[test]
fn bad_messages_can_be_quarantined() {
    let kafka = Kafka::new(1);
    kafka.put(b"\0\0\0\0\x01abc");
    kafka.put("{\"op\":");
    kafka.play("orders", 0, "c(1,a)@1");
    let silt = project(&kafka.source(&format!("{DEBEZIUM}\non_error = 'quarantine'")), "key = 'id'");
    assert_eq!(synced(&silt), ["1,a"]);
    let rejected = silt.sql("SELECT * FROM rejected.shop");
    assert!(rejected.len() == 2 && rejected.iter().any(|row| row.contains("AAAAAAFhYmM=")), "{rejected:?}");
    // Nobody can tell which key is inside the encoded one.
    silt.run(&["erase", "--table", "orders", "--key", "77"]);
    assert_eq!(silt.sql("SELECT line FROM rejected.shop WHERE record IS NULL"), ["0"]);
}
