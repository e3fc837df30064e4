# `npm run dev` applies these, and applies one again when you change it.
apiVersion: web.example.com/v1
kind: Page
metadata:
  name: home
spec:
  html: Hello
