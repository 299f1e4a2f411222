apiVersion: apiregistration.k8s.io/v1
kind: APIService
metadata:
  name: v1.demo.portico.dev
spec:
  group: demo.portico.dev
  version: v1
  groupPriorityMinimum: 1000
  versionPriority: 10
  service: {namespace: demo, name: widgets, port: 443}
  caBundle: CA_BUNDLE
---
apiVersion: v1
kind: Service
metadata: {namespace: demo, name: widgets}
spec:
  ports: [{name: https, port: 443}]
