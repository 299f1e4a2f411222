# external.metrics.k8s.io, shared by three adapters. The APIService names the default one.
apiVersion: apiregistration.k8s.io/v1
kind: APIService
metadata:
  name: v1beta1.external.metrics.k8s.io
  annotations:
    # Even with every adapter down, namespaces can be deleted and Helm works.
    portico/keep-discovery: "true"
spec:
  group: external.metrics.k8s.io
  version: v1beta1
  groupPriorityMinimum: 100
  versionPriority: 100
  service: {namespace: monitoring, name: prometheus-adapter}
  # For an adapter with a self-made certificate. Prefer a caBundle.
  insecureSkipTLSVerify: true
---
apiVersion: portico/v1
kind: APIRoute
metadata:
  name: v1beta1.external.metrics.k8s.io
spec:
  backends:
    keda:
      service: {namespace: keda, name: keda-operator-metrics-apiserver}
      insecureSkipTLSVerify: true
    datadog:
      service: {namespace: datadog, name: datadog-cluster-agent-metrics-api, port: 8443}
      insecureSkipTLSVerify: true
  # The first rule that matches wins. With none, the request goes to the default.
  rules:
    - {labelKey: scaledobject.keda.sh/name, backend: keda}
    - {resource: "datadogmetric@*", backend: datadog}
