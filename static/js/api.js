import { readCookie } from "./cookies.js";

const domNode = document.getElementById("api");

const theme = readCookie("steplabel_theme");
const isDark = theme ? theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
document.documentElement.classList.toggle("dark-mode", isDark);

window.SwaggerUIBundle({
  domNode,
  url: domNode.dataset.schema,
  validatorUrl: null,
  requestInterceptor(request) {
    request.headers["X-CSRFToken"] = readCookie("csrftoken");
    return request;
  },
});
