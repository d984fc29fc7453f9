# serve deploy examples/ray_serve.yaml
# Set SONANT_API_KEY on the cluster's nodes.
http_options:
  host: 0.0.0.0
  port: 8000
logging_config:
  enable_access_log: false
applications:
  - name: sonant
    import_path: sonant.server.cluster:application
    args:
      model: pocket-tts
      host: 0.0.0.0
      replicas: 2
      aliases: { alloy: alba }
