# Plays the built-in recording, and asks for no GPU:
#   docker compose -f compose.yaml -f compose.demo.yaml up --build

# A project of its own, so that the recording never mixes with real history.
name: cuda-exporter-demo

services:
  cuda-exporter:
    environment:
      CUDA_EXPORTER_DEMO: "true"
    deploy: !reset null
