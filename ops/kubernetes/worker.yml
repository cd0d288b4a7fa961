apiVersion: apps/v1
kind: Deployment
metadata:
  name: fleetprof-worker
spec:
  # Up to the number of partitions.
  replicas: 2
  selector:
    matchLabels: {app.kubernetes.io/name: fleetprof, app.kubernetes.io/component: worker}
  template:
    metadata:
      labels: {app.kubernetes.io/name: fleetprof, app.kubernetes.io/component: worker}
    spec:
      automountServiceAccountToken: false
      # They would fill the environment with FLEETPROF_* variables that are not options.
      enableServiceLinks: false
      terminationGracePeriodSeconds: 60
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: worker
          image: fleetprof
          args: [worker, --listen, "0.0.0.0:9464"]
          envFrom:
            - configMapRef: {name: fleetprof}
            # The AWS_* variables, unless the pod gets its access another way.
            - secretRef: {name: fleetprof-store, optional: true}
          ports:
            - {name: http, containerPort: 9464}
          startupProbe:
            httpGet: {path: /healthz, port: http}
            failureThreshold: 30
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 10
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            timeoutSeconds: 10
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          resources:
            requests: {cpu: "1", memory: 1Gi}
            limits: {memory: 4Gi}
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: tmp
          emptyDir: {}
