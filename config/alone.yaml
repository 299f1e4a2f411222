# portico with no cluster: portico serve --config config/alone.yaml
# Each key is a flag of `portico serve` in camel case. Paths are relative to this file.
apiVersion: portico/v1
kind: Config

bindAddress: 127.0.0.1
securePort: 8443
tlsCertFile: pki/serving.crt
tlsPrivateKeyFile: pki/serving.key

# Whoever one of these identifies may use every API.
clientCaFile: pki/client-ca.crt
tokenAuthFile: tokens.csv

# Backends must trust the CA of this certificate as a front proxy's.
proxyClientCertFile: pki/proxy.crt
proxyClientKeyFile: pki/proxy.key

manifests: [manifests/endpoints.yaml]
enableAggregatorRouting: true
