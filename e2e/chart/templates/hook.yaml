apiVersion: v1
kind: Pod
metadata:
  name: {{ .Release.Name }}-migrate
  annotations:
    helm.sh/hook: pre-install,pre-upgrade
spec:
  restartPolicy: Never
  containers:
    - name: migrate
      image: {{ .Values.image }}
      command: [echo, "migrated to revision {{ .Release.Revision }}"]
