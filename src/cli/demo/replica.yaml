# The demo writes this file again at each start.
apiVersion: discovery.k8s.io/v1
kind: EndpointSlice
metadata:
  namespace: demo
  name: widgets-INDEX
  labels: {kubernetes.io/service-name: widgets}
addressType: IPv4
ports: [{name: https, port: PORT}]
endpoints:
  - addresses: [127.0.0.1]
    conditions: {ready: true}
