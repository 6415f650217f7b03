# A server, a desk and PostgreSQL on one machine. docs/deployment.md has the steps.
name: inbounds

x-inbounds: &inbounds
  build: { context: .., dockerfile: deploy/Dockerfile }
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  restart: unless-stopped

services:
  postgres:
    image: postgres:15
    # Or PostgreSQL's own log would quote a ticket when a statement fails.
    command: [postgres, -c, log_min_error_statement=panic]
    environment:
      POSTGRES_PASSWORD_FILE: /run/secrets/postgres_password
    secrets: [postgres_password, server_password, desk_password]
    volumes:
      - postgres:/var/lib/postgresql/data
      - ./databases.sql:/docker-entrypoint-initdb.d/databases.sql:ro
    healthcheck:
      test: [CMD, pg_isready, --host, 127.0.0.1]
      interval: 2s
      retries: 30
    restart: unless-stopped

  server:
    <<: *inbounds
    environment:
      DATABASE_PASSWORD_FILE: /run/secrets/server_password
    secrets: [server_password]
    volumes:
      - server:/data
      - ./server:/etc/inbounds:ro
    # For your TLS proxy. The second port is the desk's, which shares this network.
    ports: ["127.0.0.1:8700:8700", "127.0.0.1:8710:8710"]
    depends_on:
      postgres: { condition: service_healthy }
    healthcheck:
      test: [CMD, python, -c, "from urllib.request import urlopen; urlopen('http://127.0.0.1:8700/health')"]
      interval: 5s
    stop_grace_period: 20s

  desk:
    <<: *inbounds
    command: [desk, --http, "0.0.0.0:8710"]
    # The desk sends its key only over TLS or loopback.
    network_mode: service:server
    environment:
      DATABASE_PASSWORD_FILE: /run/secrets/desk_password
      INBOUNDS_OPERATOR_KEY_FILE: /run/secrets/operator_key
      ANTHROPIC_API_KEY_FILE: /run/secrets/anthropic_key
    secrets: [desk_password, operator_key, anthropic_key]
    volumes:
      - desk:/data
      - ./desk:/etc/inbounds:ro
    depends_on:
      server: { condition: service_healthy, restart: true }
    # Longer than a task may take, so that running tasks finish.
    stop_grace_period: 130s

secrets:
  postgres_password: { file: secrets/postgres_password }
  server_password: { file: secrets/server_password }
  desk_password: { file: secrets/desk_password }
  operator_key: { file: secrets/operator_key }
  anthropic_key: { file: secrets/anthropic_key }

volumes:
  postgres:
  server:
  desk:
