image: 127.0.0.1:5000/shell:1
size: 1
# The Service "hook" leads to the webhook, which has this certificate.
certificate: ""
