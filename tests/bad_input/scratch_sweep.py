import json,re,traceback,collections,itertools,os
from django.urls import resolve,reverse
from django.test import Client
from annotate.models import ModelServer
from annotate.projects.settings import SettingsForm
from inference.labellers.table import LABELLERS
from steplabel.settings.limits import Limits
from tests.bad_input.filled import *
from tests.bad_input.test_fuzzing import connections_tried
from tests.people.test_access import TABLE,routes,SERVER
BIG=[2**31,2**63,10**30,-2**63-1,10**400,-1,0]
RAW=[json.dumps(v) for v in [*BIG,1e308,1e-320,float('nan'),float('inf'),"a\0b","\ud800","x"*5000,"http://[","a\r\nb","../..","",None,[],{},[[1]],[None],{"a":1},True,"²","{x","("*400,"nan",10**30*1.0]]+['['*90+']'*90,'['*5000+']'*5000,'1e999']
TXT=[str(v) for v in BIG]+["9"*5000,"nan","inf","1e999","a\0b","x"*5000,"http://[","a\r\nb","²","","{x","[[1]]",'{"a":1}','[1e999]','"\\ud800"','['*3000,"=","a=\\","idna","hex","undefined","utf-7","unicode_escape","9999-12-31","a "*240,"%"]
def test_sweep(admin,settings,connections_tried):
    settings.LIMITS=Limits(requests_per_minute=0,anonymous_requests_per_minute=0)
    ids=fill(admin,'word')|{"format_name":"traces","step":1,"server_id":ModelServer.objects.create(**SERVER).pk,"token":"a","secret":"a","token_id":99}
    P=dict(routes()); G={(n,m):d for n,m,_,d in TABLE}
    faults={}; n=collections.Counter()
    def go(label,f):
        try:
            with undone():
                r=f(); c=content_of(r); n[r.status_code]+=1
                if r.status_code>=400 and r.wsgi_request.path.startswith('/api/v1'): assert json.loads(c)['detail']
                return r
        except Exception as e:
            fr=[x for x in traceback.extract_tb(e.__traceback__) if '/wt/b/' in x.filename and '/tests/' not in x.filename and 'middleware' not in x.filename and 'rates' not in x.filename and 'sizes' not in x.filename and 'static_f' not in x.filename][-1:]
            k=(type(e).__name__,*[f'{x.filename[10:]}:{x.lineno}' for x in fr])
            faults.setdefault(k,[]).append(ascii(label)[:170]+' '+ascii(str(e))[:110])
    url=lambda name,**o: reverse(name,kwargs={k:(ids|o)[k] for k in P[name]})
    schema=admin.api.get('/api/v1/schema/').json(); shapes=schema['components']['schemas']
    def within(shape,build):
        if '$ref' in shape: shape=shapes[shape['$ref'].rpartition('/')[2]]
        yield build
        for e in shape.get('anyOf',()):
            if '$ref' in e or 'items' in e: yield from within(e,build)
        req={k:{'step':1,'text':'t','source':'human'}.get(k,'x') for k in shape.get('required',()) if k in('step','text')}
        for k,e in shape.get('properties',{}).items(): yield from within(e,lambda v,k=k:build(req|{k:v}))
        if isinstance(shape.get('items'),dict): yield from within(shape['items'],lambda v:build([v]))
    for (name,m),good in G.items():
        if name in('logout',): continue
        api=name.startswith('api:')
        if isinstance(good,dict) and 'source' in good: good=good|{'source':ids['source']}
        body=good if isinstance(good,str) else json.dumps(good) if api else '&'.join(f'{k}={v}' for k,v in (good or {}).items())
        ct='application/json' if api or isinstance(good,str) else 'application/x-www-form-urlencoded'
        c=admin.api if api else admin.browser
        for k in P[name]:
            for v in (BIG[:3]+[10**400,0] if isinstance(ids[k],int) else ['x'*5000]+(['é\n"','%00','..'] if k in('ticket','format_name') or name=='api:snapshot' else [])):
                go((name,m,k,str(v)[:30]),lambda:c.generic(m,url(name,**{k:v}),body,ct))
        for t,b in [('application/json','['*5000),('application/json',b'\xff'),('multipart/form-data','x'),('multipart/form-data; boundary=a','--a\r\nContent-Disposition: form-data; name="a"\r\n\r\nb\r\n--a--\r\n'),*[(f'{t}; charset={cs}',body or 'x') for t in('text/plain','application/json','application/x-www-form-urlencoded','multipart/form-data; boundary=a') for cs in('hex','idna','undefined','utf-7','utf-16')]]:
            s=Client(enforce_csrf_checks=True); s.handler=H.setdefault('h',s.handler); s.cookies=admin.browser.cookies.copy() if 0 else admin.browser.cookies; s.cookies['csrftoken']='a'*32
            go((name,m,t),lambda:s.generic(m,url(name)+'?search=%2B2AA-x&%ff=1'*('charset' in t),b,t,headers={'X-CSRFToken':'a'*32}))
        if api:
            path=next(p for p in schema['paths'] if resolve(re.sub(r'\{\w+\}','1',p)).view_name==name) if name!='api:schema' else None
            if not path:
                for q in('lang','version','format'):
                    for v in TXT[8:]: go((name,q,v),lambda:c.get(url(name),{q:v}))
                continue
            op=schema['paths'][path][m.lower()]
            for p in op.get('parameters',()):
                if p['in']=='query':
                    for v in TXT: go((name,p['name'],v[:30]),lambda:c.generic(m,url(name),body if m!='GET' else '',ct,query_params=((good or {}) if m=='GET' else {})|{p['name']:v}))
            sh=op.get('requestBody',{}).get('content',{}).get('application/json',{}).get('schema')
            builds=list(within(sh,lambda v:v)) if sh else []
            if name in('api:project','api:projects') and sh: builds+=[lambda v,k=k:{'settings':{k:v}} for k in SettingsForm().fields]
            if name=='api:prelabel': builds+=[lambda v,k=k,me=me,d=d:{'method':me,'server':'local','dry_run':d,'settings':{k:v}} for me,l in LABELLERS.items() for k in l.settings.__struct_fields__ for d in(True,False)]
            if name=='api:generate': builds+=[lambda v,b=b:b(v)|{'dry_run':True} for b in builds[1:]]
            if name=='api:servers' and sh: builds+=[lambda v,b=b:{'kind':'server','url':'http://127.0.0.1:1/v1'}|b(v) for b in builds[1:]]
            for b in builds:
                t=b('@@'); t=json.dumps(good|t if isinstance(t,dict) else t)
                for v in RAW: go((name,t,v[:30]),lambda:c.generic(m,url(name),t.replace('"@@"',v),ct))
        elif name=='supply':
            for t in('{"besides":[@@]}','{"ahead":@@}'):
                for v in RAW: go((name,t,v[:30]),lambda:c.generic(m,url(name),t.replace('@@',v),ct))
        elif 'slug' in P[name] and not os.environ.get('NOPAGES'):
            r=go(name,lambda:c.get(url(name))); html=r.content.decode() if r and not r.streaming else ''
            base={}
            for f in (r.context.get('form'),r.context.get('training')) if r and r.context else ():
                if f is not None and hasattr(f,'fields'): base|={b.name:(b.value() if b.value() not in(None,False) else next(iter(getattr(b.field,'choices',[]) or [('',)]))[0]) for b in f if b.widget_type!='checkbox'}
            keys=set(re.findall(r'<(?:input|select|textarea|button)[^>]* name="(\w+)"',html))-{'csrfmiddlewaretoken'}|set(good or ())
            if m=='GET': keys=(keys if name in('traces','trail','accept') else set())|{'page','reason','like','after','before'}
            for k in keys:
                for v in TXT[1:2]+TXT[4:5]+TXT[7:24]:
                    go((name,m,k,v[:30]),lambda:c.get(url(name),{k:v}) if m=='GET' else c.post(url(name),base|(good or {})|{k:v}))
    print(n,connections_tried)
    for k,v in faults.items(): print(k,len(v),*v[:3],sep='\n   ')
H={}
