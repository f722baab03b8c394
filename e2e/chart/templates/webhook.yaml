apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  name: {{ .Release.Name }}
webhooks:
  - name: widgets.example.com
    admissionReviewVersions: [v1]
    sideEffects: None
    rules:
      - {apiGroups: [example.com], apiVersions: [v1], resources: [widgets], operations: [UPDATE]}
    clientConfig:
      service: {namespace: {{ .Release.Namespace }}, name: hook}
      caBundle: {{ .Values.certificate | b64enc }}
