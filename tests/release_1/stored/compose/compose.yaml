# Written by `layerline deploy compose`. Put changes of your own in compose.override.yaml.
services:
  front-1:
    build: {context: ./image, target: node}
    read_only: true
    cap_drop: [ALL]
    security_opt: ['no-new-privileges:true']
    secrets:
    - {source: key, target: /run/layerline/cluster.key}
    volumes: ['front-1-cache:/var/cache/layerline']
    restart: unless-stopped
    healthcheck:
      test: [CMD, python, -m, layerline, health, '127.0.0.1:12345', --key, /run/layerline/cluster.key]
      interval: 30s
      timeout: 20s
      start_period: 120s
    labels: {layerline.key: da26540e8ecf}
  back-1:
    build: {context: ./image, target: node}
    read_only: true
    cap_drop: [ALL]
    security_opt: ['no-new-privileges:true']
    secrets:
    - {source: key, target: /run/layerline/cluster.key}
    volumes: ['back-1-cache:/var/cache/layerline']
    restart: unless-stopped
    healthcheck:
      test: [CMD, python, -m, layerline, health, '127.0.0.1:12345', --key, /run/layerline/cluster.key]
      interval: 30s
      timeout: 20s
      start_period: 120s
    labels: {layerline.key: da26540e8ecf}
  initializer:
    build: {context: ./image, target: initializer}
    read_only: true
    cap_drop: [ALL]
    security_opt: ['no-new-privileges:true']
    secrets:
    - {source: key, target: /run/layerline/cluster.key}
    volumes: ['initializer-cache:/var/cache/layerline']
    profiles: [initializer]
    configs:
    - {source: cluster, target: /etc/layerline/cluster.yaml}
    tmpfs: [/tmp]
secrets:
  key: {file: ./secrets/cluster.key}
configs:
  cluster: {file: ./cluster.yaml}
volumes:
  front-1-cache: {}
  back-1-cache: {}
  initializer-cache: {}
