apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: fleetprof
resources: [settings.yml, collector.yml, worker.yml, server.yml]
images:
  # Build ops/image/Dockerfile, push it, and name it here.
  - name: fleetprof
    newName: registry.example.com/fleetprof
    newTag: 0.1.0
