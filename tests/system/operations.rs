//! Schedules, outages, shutdown and TLS.

use std::net::TcpListener;

use crate::harness::*;

/// A loopback address on which nothing listens.
fn dead_address() -> String {
    TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().to_string()
}

#[test]
fn a_quiet_topic_is_flushed_by_the_clock_and_loaded_on_schedule() {
    let pipeline = Pipeline::new("schedule: {every: 1h}", "staging: {every: 200ms}");
    let mut service = pipeline.start("run");
    service.wait_until_ready();
    pipeline.send([page("first")]);
    wait_for("the first upload", || pipeline.events() == counts([1, 0, 0, 0, 0]));
    pipeline.send([page("second")]);
    wait_for("the second file to be copied", || {
        !service.get("/metrics").contains("oldest_waiting_seconds{destination=\"main\"} 0\n")
    });
    assert!(service.get("/metrics").contains("transload_staged_events_total{destination=\"main\"} 2"));
    assert!(service.get("/healthz").starts_with("HTTP/1.1 200"));
    assert_eq!(pipeline.events(), counts([1, 0, 0, 0, 1]));

    // A drain does not wait for the schedule, even beside a service.
    pipeline.run("uploader --drain").ok();
    assert_eq!(service.terminate(), 0);
    assert_eq!(pipeline.sql("SELECT count(DISTINCT file_id), sum(row_count) FROM _transload_loads"), "2|2");
}

#[test]
fn sigterm_flushes_what_is_buffered() {
    let pipeline = Pipeline::new("", "staging: {every: 1h, max_size: 100KiB}");
    // The stager has read at least one more event than its first, full file holds.
    pipeline.send((0..2000).map(|id| page(&id.to_string())));
    let mut stager = pipeline.start("stager");
    let lag = || pipeline.status()["main"]["lag"].as_u64().unwrap();
    wait_for("all full files", || lag() < 700);
    assert!(lag() > 0);
    assert_eq!(stager.terminate(), 0);
    assert_eq!((lag(), pipeline.events()), (0, counts([0, 0, 0, 0, 2000])));
}

#[test]
fn without_a_broker_a_service_is_not_ready_and_still_stops_and_a_drain_fails() {
    let address = dead_address();
    let pipeline = Pipeline::new("", &format!("kafka: {{brokers: '{address}'}}"));
    let (mut service, mut drain, mut send) =
        (pipeline.start("run"), pipeline.start("run --drain"), pipeline.start("send transload.yaml"));
    service.wait_for_log("Connection refused");
    assert!(service.get("/readyz").starts_with("HTTP/1.1 503"));
    assert!(service.get("/healthz").starts_with("HTTP/1.1 200"));
    assert_eq!(service.terminate(), 0);
    assert!(pipeline.status()["main"]["lag"].is_null());
    for process in [&mut drain, &mut send] {
        assert_eq!(process.wait(), 1);
        assert!(process.log().contains(&format!("cannot reach Kafka at {address}")));
    }
}

#[test]
fn a_wrong_password_delays_one_destination_and_shows_nowhere() {
    let pipeline = Pipeline::bare();
    let url = postgres().replace("postgres@", &format!("{}:hunter2@", pipeline.name));
    let destinations = format!(
        "destinations:\n  main: {{<<: *postgres, url: '{url}', retry: {{first_wait: 100ms, give_up_after: 1ms}}}}\n  \
         down: {{type: postgres, url: 'postgres://u:hunter2@{}/db'}}\n  local: {{type: sqlite}}\nstaging: {{every: 100ms}}",
        dead_address()
    );
    pipeline.configure("", &destinations);
    pipeline.send([page("a")]);
    let drain = pipeline
        .run("run --drain")
        .says(1, &["of main: password authentication failed", "of down: ", "Connection refused"]);
    let check = pipeline.run("check").says(1, &["these checks failed: destination down, destination main"]);
    let mut service = pipeline.start("run");
    wait_for("the retries to be given up", || pipeline.status()["main"]["failures"][0]["state"] == "aborted");
    let status = pipeline.status();
    assert_eq!(
        (&status["main"]["events"], &status["local"]["events"]),
        (&counts([0, 0, 0, 0, 1]), &counts([1, 0, 0, 0, 0]))
    );

    // The least that docs/destinations.md asks for, in a schema that someone else made.
    let role = &pipeline.name;
    pipeline.sql(&format!("CREATE SCHEMA {role}; BEGIN; CREATE ROLE {role} LOGIN PASSWORD 'hunter2'; GRANT USAGE, CREATE ON SCHEMA {role} TO {role}; COMMIT"));
    wait_for("a retry to succeed", || pipeline.events() == counts([1, 0, 0, 0, 0]));
    assert_eq!(service.terminate(), 0);
    assert_eq!(pipeline.status()["main"]["failures"].to_string(), "[]");
    let ledger = ["", "-wal"]
        .map(|ending| std::fs::read(pipeline.path(&format!(".transload/ledger.sqlite{ending}"))).unwrap_or_default());
    for text in [
        drain.stderr,
        check.stdout,
        check.stderr,
        service.log(),
        status.to_string(),
        String::from_utf8_lossy(&ledger.concat()).into(),
    ] {
        assert!(!text.contains("hunter2"), "{text}");
    }
}

#[test]
fn a_failing_table_waits_for_its_retry_while_the_others_keep_loading() {
    let pipeline = Pipeline::new("schedule: {every: 100ms}, retry: {first_wait: 1h}", "staging: {every: 100ms}");
    pipeline.sql(&format!("CREATE SCHEMA {}; CREATE SEQUENCE screens", pipeline.name));
    let mut service = pipeline.start("run");
    for round in 1..=2 {
        pipeline.send([page(&format!("p{round}")), r#"{"type":"screen"}"#.to_owned()]);
        wait_for("the page", || pipeline.events() == counts([round, 0, 0, 0, round]));
    }
    assert_eq!(service.terminate(), 0);
    let failure = pipeline.status()["main"]["failures"][0].take();
    assert!(failure["attempts"] == 1 && failure["error"].as_str().unwrap().starts_with("screens: "), "{failure}");
    pipeline.sql("DROP SEQUENCE screens");
    pipeline.run("uploader --drain").ok();
    assert_eq!(pipeline.events(), counts([4, 0, 0, 0, 0]));
}

#[test]
fn a_bucket_that_is_down_is_only_a_delay() {
    let pipeline = Pipeline::new("", "storage: {url: 'file://bucket'}\nstaging: {max_size: 50KiB, every: 200ms}");
    std::fs::write(pipeline.path("bucket"), "a file is in the way").unwrap();
    pipeline.send((0..3000).map(|id| page(&id.to_string())));
    pipeline.run("stager --drain").says(1, &["cannot write to file://"]);
    // Long enough for its buffers to fill and its partitions to be paused.
    let mut stager = pipeline.start("stager");
    wait_for("five tries", || stager.log().matches("trying again").count() >= 5);
    assert_eq!(pipeline.status()["main"]["lag"], 3000);
    std::fs::remove_file(pipeline.path("bucket")).unwrap();
    wait_for("the backlog", || pipeline.status()["main"]["lag"] == 0);
    assert_eq!(stager.terminate(), 0);
    pipeline.run("uploader --drain").ok();
    assert_eq!(pipeline.events(), counts([3000, 0, 0, 0, 0]));
}

#[test]
fn tls_is_verified() {
    let verified =
        format!("url: '${{POSTGRES}}?sslmode=verify-full&sslrootcert={}'", services(&["path", "postgres-ca"]));
    let pipeline = Pipeline::new(&verified, "");
    pipeline.send([page("a")]);
    pipeline.run("run --drain").ok();
    let query = "SELECT ssl, id FROM pg_stat_ssl, pages WHERE pid = pg_backend_pid()";
    assert_eq!(pipeline.run_with(&["sql", "main", query, "--json"], "").ok(), r#"[{"ssl":true,"id":"a"}]"#);

    pipeline.configure("url: '${POSTGRES}?sslmode=verify-full'", "");
    pipeline.run_with(&["sql", "main", query], "").says(1, &["UnknownIssuer"]);
}

#[test]
fn offsets_that_expired_unread_are_reported_once() {
    let pipeline = Pipeline::new("", "kafka: {brokers: '${KAFKA}', prefix: '${NAME}', partitions: 1}");
    pipeline.send([page("read")]);
    pipeline.run("run --drain").ok();
    pipeline.send(["gone1", "gone2", "left"].map(page));
    let partitions = serde_json::json!({"version": 1, "partitions": [{"topic": format!("{}.events", pipeline.name), "partition": 0, "offset": 3}]});
    std::fs::write(pipeline.path("delete.json"), partitions.to_string()).unwrap();
    kafka_tool(
        "org.apache.kafka.tools.DeleteRecordsCommand",
        &format!("--offset-json-file {}", pipeline.path("delete.json").display()),
    );
    pipeline.run("run --drain").says(1, &["Kafka deleted offsets", "2 of ", "partition 0 (1 to 2)"]);
    pipeline.run("run --drain").ok();
    assert_eq!(pipeline.sql("SELECT id FROM pages ORDER BY 1"), "left\nread");
}

#[test]
fn a_database_that_cannot_hold_every_character_is_refused() {
    let pipeline = Pipeline::bare();
    pipeline.sql(&format!("CREATE DATABASE {} ENCODING 'WIN1252' TEMPLATE template0", pipeline.name));
    pipeline.configure(&format!("url: '{}{}'", postgres().trim_end_matches("postgres"), pipeline.name), "");
    assert!(pipeline.run("check").says(1, &[]).stdout.contains("encoding is WIN1252"));
}
