# shellcheck shell=bash disable=SC2154  # `dir` and `here` come from tests/services.
# Apache Kafka: one KRaft node, run from the jars on Maven Central.

kafka_jars=$dir/kafka-jars-$(cksum <"$here/servers/kafka-pom.xml" | cut -d' ' -f1)
kafka_home=$dir/kafka

kafka_java() {
  java -Dorg.slf4j.simpleLogger.defaultLogLevel=warn -XX:TieredStopAtLevel=1 -cp "$kafka_jars/*" "$@"
}

kafka_install() {
  local version
  version=$(java -version 2>&1 | sed -n 's/.* version "\([0-9]*\).*/\1/p') || true
  [ "${version:-0}" -ge 17 ] || install_package "Java 17 or later" default-jre-headless "openjdk>=17"
  [ ! -d "$kafka_jars" ] || return 0
  have mvn || install_package Maven maven maven
  say "fetching Kafka"
  logged "$dir/install.log" mvn -B -q -f "$here/servers/kafka-pom.xml" \
    org.apache.maven.plugins:maven-dependency-plugin:3.8.1:copy-dependencies -DoutputDirectory="$kafka_jars.part"
  mv "$kafka_jars.part" "$kafka_jars"
}

kafka_running() {
  [ -f "$kafka_home/pid" ] && ps -ww -o args= -p "$(cat "$kafka_home/pid")" 2>/dev/null | grep -qF "$kafka_home/"
}

kafka_start() {
  local port controller
  kafka_install
  rm -rf "$kafka_home"
  mkdir -p "$kafka_home"
  port=$(free_port 19092)
  controller=$(free_port $((port + 1)))
  echo "$port" >"$kafka_home/port"
  cat >"$kafka_home/server.properties" <<EOF
process.roles=broker,controller
node.id=1
controller.quorum.voters=1@127.0.0.1:$controller
listeners=PLAINTEXT://127.0.0.1:$port,CONTROLLER://127.0.0.1:$controller
advertised.listeners=PLAINTEXT://127.0.0.1:$port
controller.listener.names=CONTROLLER
log.dirs=$kafka_home/data
auto.create.topics.enable=false
offsets.topic.replication.factor=1
offsets.topic.num.partitions=1
transaction.state.log.replication.factor=1
transaction.state.log.min.isr=1
transaction.state.log.num.partitions=1
group.initial.rebalance.delay.ms=0
EOF
  logged "$kafka_home/log" kafka_java kafka.tools.StorageTool format -t dHJhbnNsb2FkLXRlc3RzMQ -c "$kafka_home/server.properties"
  # Its own process group, so that it outlives the shell that started it.
  set -m
  nohup java -Xmx1g -Dorg.slf4j.simpleLogger.defaultLogLevel=warn -cp "$kafka_jars/*" \
    kafka.Kafka "$kafka_home/server.properties" >>"$kafka_home/log" 2>&1 </dev/null &
  echo $! >"$kafka_home/pid"
  set +m
  local deadline=$((SECONDS + 120))
  until listening "$port"; do
    if [ $SECONDS -gt $deadline ] || ! kill -0 "$(cat "$kafka_home/pid")" 2>/dev/null; then
      tail -n 30 "$kafka_home/log" >&2
      die "Kafka did not start"
    fi
    sleep 0.2
  done
  logged "$kafka_home/log" kafka_java org.apache.kafka.tools.TopicCommand --bootstrap-server "127.0.0.1:$port" --list
}

kafka_up() {
  kafka_running || kafka_start
  echo "export TRANSLOAD_TEST_KAFKA=127.0.0.1:$(cat "$kafka_home/port")"
}

kafka_down() {
  if kafka_running; then
    kill -9 "$(cat "$kafka_home/pid")"
    while kafka_running; do sleep 0.1; done
  fi
  rm -rf "$kafka_home"
}
