# An extension server on this machine, which the cluster never hears of.
apiVersion: apiregistration.k8s.io/v1
kind: APIService
metadata:
  name: v1alpha1.wardle.example.com
  annotations:
    # These two work in manifests only.
    portico/url: https://127.0.0.1:9443
    # The name that its certificate must have. The default is the URL's host.
    portico/server-name: localhost
spec:
  group: wardle.example.com
  version: v1alpha1
  groupPriorityMinimum: 1000
  versionPriority: 10
  # Add `caBundle: <base64 ca.crt>` unless a system root signed the certificate.
