apiVersion: v2
name: shop
description: A chart with a definition, a hook and a webhook, for the end-to-end tests
version: 0.1.0
