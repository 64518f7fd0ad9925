# shellcheck shell=bash disable=SC2154  # `dir` comes from tests/services.
# PostgreSQL with TLS on. `postgres` needs no password; every other role does.

postgres_home=$dir/postgres

postgres_bin() {
  local initdb
  for initdb in "$(command -v initdb || true)" /usr/lib/postgresql/*/bin/initdb /usr/pgsql-*/bin/initdb; do
    if [ -x "$initdb" ]; then
      dirname "$(readlink -f "$initdb")"
      return
    fi
  done
  return 1
}

# PostgreSQL refuses to run as root.
postgres_as_owner() {
  if [ "$(id -u)" = 0 ]; then (cd / && runuser -u nobody -- "$@"); else "$@"; fi
}

postgres_ctl() {
  postgres_as_owner "$(postgres_bin)/pg_ctl" -D "$postgres_home/data" "$@"
}

postgres_running() {
  [ -d "$postgres_home/data" ] && postgres_ctl status >/dev/null 2>&1
}

postgres_certificates() {
  local key=(-newkey rsa:2048 -nodes -days 3650)
  openssl req -x509 "${key[@]}" -subj /CN=transload-test-ca -keyout "$postgres_home/ca.key" -out "$postgres_home/ca.crt" &&
    openssl req "${key[@]}" -subj /CN=localhost -keyout "$postgres_home/server.key" -out "$postgres_home/server.csr" &&
    openssl x509 -req -days 3650 -in "$postgres_home/server.csr" -CA "$postgres_home/ca.crt" -CAkey "$postgres_home/ca.key" \
      -set_serial 1 -extfile <(echo subjectAltName=IP:127.0.0.1,DNS:localhost) -out "$postgres_home/server.crt" &&
    chmod 600 "$postgres_home/server.key"
}

postgres_start() {
  local port log=$dir/postgres.log
  postgres_bin >/dev/null || install_package PostgreSQL postgresql postgresql
  have openssl || install_package OpenSSL openssl openssl
  rm -rf "$postgres_home" "$log"
  mkdir -p "$postgres_home"
  port=$(free_port 15432)
  echo "$port" >"$postgres_home/port"
  logged "$log" postgres_certificates
  [ "$(id -u)" != 0 ] || chown -R nobody "$postgres_home"
  logged "$log" postgres_as_owner "$(postgres_bin)/initdb" -A trust -U postgres -E UTF8 --locale=C --no-sync -D "$postgres_home/data"
  printf 'host all postgres 127.0.0.1/32 trust\nhost all all 127.0.0.1/32 scram-sha-256\n' >"$postgres_home/data/pg_hba.conf"
  cat >>"$postgres_home/data/postgresql.conf" <<EOF
port = $port
listen_addresses = '127.0.0.1'
unix_socket_directories = ''
max_connections = 200
shared_buffers = 512MB
max_wal_size = 4GB
ssl = on
ssl_cert_file = '$postgres_home/server.crt'
ssl_key_file = '$postgres_home/server.key'
EOF
  logged "$log" postgres_ctl -w -l "$postgres_home/log" start
}

postgres_up() {
  postgres_running || postgres_start
  echo "export TRANSLOAD_TEST_POSTGRES=postgres://postgres@127.0.0.1:$(cat "$postgres_home/port")/postgres"
}

postgres_down() {
  if postgres_running; then logged "$dir/postgres.log" postgres_ctl -w -m immediate stop; fi
  rm -rf "$postgres_home"
}
