apiVersion: apps/v1
kind: Deployment
metadata:
  name: fleetprof-server
spec:
  # A second stands by, and serves the page too.
  replicas: 1
  selector:
    matchLabels: {app.kubernetes.io/name: fleetprof, app.kubernetes.io/component: server}
  template:
    metadata:
      labels: {app.kubernetes.io/name: fleetprof, app.kubernetes.io/component: server}
    spec:
      automountServiceAccountToken: false
      # They would fill the environment with FLEETPROF_* variables that are not options.
      enableServiceLinks: false
      terminationGracePeriodSeconds: 60
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: server
          image: fleetprof
          args: [serve, --listen, "0.0.0.0:9464"]
          envFrom:
            - configMapRef: {name: fleetprof}
            # The AWS_* variables, unless the pod gets its access another way.
            - secretRef: {name: fleetprof-store, optional: true}
          env:
            - name: FLEETPROF_TOKEN
              valueFrom:
                secretKeyRef: {name: fleetprof-token, key: token}
          ports:
            - {name: http, containerPort: 9464}
          startupProbe:
            httpGet: {path: /healthz, port: http}
            failureThreshold: 30
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 10
          # Not /readyz: while the detectors are in trouble, the page and the metrics are still wanted.
          readinessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 10
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          resources:
            requests: {cpu: 500m, memory: 1Gi}
            limits: {memory: 4Gi}
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: tmp
          emptyDir: {}
---
apiVersion: v1
kind: Service
metadata:
  name: fleetprof
spec:
  selector: {app.kubernetes.io/name: fleetprof, app.kubernetes.io/component: server}
  ports:
    - {name: http, port: 80, targetPort: http}
