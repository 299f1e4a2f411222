apiVersion: v1
kind: Config
current-context: portico-demo
clusters:
  - name: portico-demo
    cluster:
      server: https://ADDRESS
      certificate-authority: ca.crt
users:
  - name: alice
    user: {client-certificate: alice.crt, client-key: alice.key}
contexts:
  - name: portico-demo
    context: {cluster: portico-demo, user: alice}
