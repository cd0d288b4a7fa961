apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: fleetprof-collector
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: fleetprof, app.kubernetes.io/component: collector}
  template:
    metadata:
      labels: {app.kubernetes.io/name: fleetprof, app.kubernetes.io/component: collector}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      tolerations:
        - {key: huawei.com/Ascend910, operator: Exists, effect: NoSchedule}
      securityContext:
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: collector
          image: fleetprof
          args: [collect, /profiles, --watch, --state, /state/watch, --spool, /state/spool]
          env:
            - name: FLEETPROF_BROKERS
              valueFrom:
                configMapKeyRef: {name: fleetprof, key: FLEETPROF_BROKERS}
            - name: NODE_NAME
              valueFrom:
                fieldRef: {fieldPath: spec.nodeName}
          # Profilers keep their output from other users, so this one runs as root, able only to read more.
          securityContext:
            runAsUser: 0
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL], add: [DAC_READ_SEARCH]}
          resources:
            requests: {cpu: 100m, memory: 512Mi}
            limits: {memory: 4Gi}
          volumeMounts:
            - {name: profiles, mountPath: /profiles, readOnly: true}
            - {name: state, mountPath: /state}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: profiles
          hostPath: {path: /var/profiles, type: DirectoryOrCreate}
        - name: state
          hostPath: {path: /var/lib/fleetprof, type: DirectoryOrCreate}
        - name: tmp
          emptyDir: {}
