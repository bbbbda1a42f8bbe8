apiVersion: apps/v1
kind: Deployment
metadata:
  name: stepdown
  namespace: stepdown
  labels:
    app.kubernetes.io/name: stepdown
spec:
  # The replicas share the ledger through a Lease. Without rbac.yaml's rule for Leases, run one and use Recreate.
  replicas: 2
  strategy:
    type: RollingUpdate
    rollingUpdate:
      maxSurge: 1
      maxUnavailable: 0
  selector:
    matchLabels:
      app.kubernetes.io/name: stepdown
  template:
    metadata:
      labels:
        app.kubernetes.io/name: stepdown
    spec:
      serviceAccountName: stepdown
      terminationGracePeriodSeconds: 60
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: stepdown
          # Name your own image under `images` in kustomization.yaml.
          image: stepdown
          args:
            - -kubernetes.namespace=$(POD_NAMESPACE)
            - -log.level=info
            # Long enough for the API server to stop sending reviews to a pod that is leaving.
            - -server.shutdown-delay=5s
            - -server-tls.enabled=true
            - -server-tls.self-signed-cert.enabled=false
            - -server-tls.cert-file=/etc/stepdown/tls/tls.crt
            - -server-tls.key-file=/etc/stepdown/tls/tls.key
          env:
            - name: POD_NAMESPACE
              valueFrom:
                fieldRef:
                  fieldPath: metadata.namespace
          ports:
            - name: https
              containerPort: 8443
            - name: http-metrics
              containerPort: 8001
          readinessProbe:
            httpGet:
              path: /ready
              port: http-metrics
            periodSeconds: 2
          livenessProbe:
            httpGet:
              path: /healthz
              port: http-metrics
          # No CPU limit: a throttled webhook slows the API server's writes.
          resources:
            requests:
              cpu: 50m
              memory: 32Mi
            limits:
              memory: 200Mi
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - name: tls
              mountPath: /etc/stepdown/tls
              readOnly: true
      volumes:
        - name: tls
          secret:
            secretName: stepdown-tls
