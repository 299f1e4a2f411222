# KEDA beside prometheus-adapter, for the HPA too:
#   helm install portico charts/portico -n portico --create-namespace -f config/values-behind.yaml
placement: behind
frontProxiesOnly: true

tls:
  issuerRef: {kind: ClusterIssuer, name: internal-ca}
# Both adapters must trust this issuer as a front proxy's CA. See docs/behind.md.
proxyClient:
  issuerRef: {kind: Issuer, name: portico-proxy-ca}

manifests:
  - apiVersion: apiregistration.k8s.io/v1
    kind: APIService
    metadata:
      name: v1beta1.external.metrics.k8s.io
      annotations: {portico/keep-discovery: "true"}
    spec:
      group: external.metrics.k8s.io
      version: v1beta1
      groupPriorityMinimum: 100
      versionPriority: 100
      service: {namespace: monitoring, name: prometheus-adapter}
      # For an adapter with a self-made certificate. Prefer a caBundle.
      insecureSkipTLSVerify: true
  - apiVersion: portico/v1
    kind: APIRoute
    metadata: {name: v1beta1.external.metrics.k8s.io}
    spec:
      backends:
        keda:
          service: {namespace: keda, name: keda-operator-metrics-apiserver}
          insecureSkipTLSVerify: true
      rules:
        - {labelKey: scaledobject.keda.sh/name, backend: keda}
